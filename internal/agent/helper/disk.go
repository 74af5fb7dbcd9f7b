package helper

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/driver/disk"
)

var (
	checkDisk = query("check", func(on callee, ctx context.Context, r disk.CheckRequest) (api.Check, error) {
		return on.Driver.(disk.Driver).Check(ctx, r)
	})
	diskConditions = query("conditions", func(on callee, _ context.Context, handles []string) (map[string]disk.Condition, error) {
		return on.Driver.(disk.Driver).Conditions(handles...)
	})
)

// CheckDisk is disk.Driver.Check. It takes its turn among the volume's calls, so
// a mount waits until it is done.
func (c *Client) CheckDisk(ctx context.Context, r disk.CheckRequest) (api.Check, error) {
	return checkDisk.ask(ctx, route{c, builtin.Disk, layout.VolumeID(builtin.Disk, r.Handle)}, r)
}

// DiskConditions is disk.Driver.Conditions.
func (c *Client) DiskConditions(ctx context.Context, handles ...string) (map[string]disk.Condition, error) {
	return diskConditions.insist(ctx, route{client: c, driver: builtin.Disk}, handles)
}
