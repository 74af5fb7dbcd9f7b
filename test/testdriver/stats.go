package testdriver

import (
	"context"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// NodeGetVolumeStats sets the sizes of the files at the top of a volume against the quota.
func (s *server) NodeGetVolumeStats(ctx context.Context, r *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	switch c := callOf(ctx); {
	case s.config.Quota == 0:
		return nil, c.violate(codes.Unimplemented, "the driver lacks GET_VOLUME_STATS")
	case r.VolumeId == "" || r.VolumePath == "":
		return nil, c.violate(codes.InvalidArgument, "a volume and its path are required")
	}
	entries, err := os.ReadDir(r.VolumePath)
	if err != nil {
		return nil, status.Error(codes.NotFound, err.Error())
	}
	var used int64
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			used += info.Size()
		}
	}
	answer := &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_INODES, Total: 1000, Used: int64(len(entries)), Available: 1000 - int64(len(entries))},
		{Unit: csi.VolumeUsage_BYTES, Total: s.config.Quota, Used: used, Available: max(0, s.config.Quota-used)},
	}}
	s.addCondition(answer, NodeOnly)
	return answer, nil
}
