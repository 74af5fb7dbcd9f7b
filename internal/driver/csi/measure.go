package csi

import (
	"context"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
)

// Measure implements driver.Measurer.
func (c client) Measure(ctx context.Context, r driver.MeasureRequest) (api.Usage, error) {
	const method = "NodeGetVolumeStats"
	none := &driver.Error{Code: driver.Unimplemented, Message: method + ": the driver does not count bytes"}
	if c.node == nil || !c.node.node.can[spec.NodeServiceCapability_RPC_GET_VOLUME_STATS] {
		return api.Usage{}, none
	}
	answer, err := c.node.node.NodeGetVolumeStats(ctx, &spec.NodeGetVolumeStatsRequest{
		VolumeId: r.Handle, VolumePath: r.TargetPath, StagingTargetPath: r.StagingPath,
	})
	if err != nil {
		return api.Usage{}, failure(method, err, nil, nil)
	}
	for _, stats := range answer.GetUsage() {
		// Only the total is required, and it is all that there is of a raw volume.
		total, used, available := stats.GetTotal(), stats.GetUsed(), stats.GetAvailable()
		if stats.GetUnit() != spec.VolumeUsage_BYTES || min(total, used, available) < 0 || used == 0 && available == 0 {
			continue
		}
		return api.Usage{State: api.UsageMeasured, Used: &used, Available: &available}, nil
	}
	return api.Usage{}, none
}
