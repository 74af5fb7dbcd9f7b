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
	var usage api.Usage
	for _, stats := range answer.GetUsage() {
		// Only the total is required, and it is all that there is of a raw volume.
		switch total, used, available := stats.GetTotal(), stats.GetUsed(), stats.GetAvailable(); {
		case min(total, used, available) < 0 || used == 0 && available == 0:
		case stats.GetUnit() == spec.VolumeUsage_BYTES:
			usage.State, usage.Used, usage.Available = api.UsageMeasured, &used, new(availableOf(stats))
		case stats.GetUnit() == spec.VolumeUsage_INODES && total > 0:
			usage.Inodes = &api.Inodes{Used: used, Available: availableOf(stats)}
		}
	}
	if usage.State != api.UsageMeasured {
		return api.Usage{}, none
	}
	return usage, nil
}

// availableOf does not take a driver that leaves the figure out for one whose volume is
// full. A filesystem that has none left has used all but the part that is kept for root.
func availableOf(stats *spec.VolumeUsage) int64 {
	if stats.GetAvailable() == 0 && stats.GetUsed() < stats.GetTotal()/10*9 {
		return stats.GetTotal() - stats.GetUsed()
	}
	return stats.GetAvailable()
}
