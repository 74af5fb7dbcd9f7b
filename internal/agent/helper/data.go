package helper

import (
	"cmp"
	"context"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/agent/recordfiles"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/driver/disk"
	"github.com/belay-storage/belay/internal/linux/hostconf"
)

var (
	dataTroubles = define("check of data", func(_ *points.Host, _ context.Context, r troublesRequest) ([]*recordfiles.Trouble, error) {
		return r.Files.Troubles(r.Questions), nil
	})
	keepThin = driver.Define(driver.Method{Name: "keep thin"}, driver.NoResult(disk.Driver.KeepThin),
		func(handle string) driver.Subject { return driver.Subject{Handle: handle} })
)

type troublesRequest struct {
	Files     recordfiles.Files
	Questions []recordfiles.Question
}

// DataTroubles calls recordfiles.Files.Troubles in the helper.
func (c *Client) DataTroubles(ctx context.Context, questions []recordfiles.Question) ([]*recordfiles.Trouble, error) {
	return dataTroubles.ask(ctx, route{client: c, repeat: true}, troublesRequest{recordfiles.Files{Root: c.root}, questions})
}

// KeepThin implements records.Pools.
func (c *Client) KeepThin(ctx context.Context, handle string) error {
	_, err := keepThin(ctx, c.driver(builtin.Disk), handle)
	return err
}

// verifyData runs before a call that may mount a volume from its pool. Data that is
// replaced while it is mounted is its driver's to report.
func verifyData(root, kind string, call *driver.Call) error {
	request, mounts := call.Request.(driver.MountRequest)
	fromStaging := request.StagingPath != "" && request.TargetPath != ""
	if !mounts || fromStaging || hostconf.IsMounted(cmp.Or(request.TargetPath, request.StagingPath)) {
		return nil
	}
	return recordfiles.Files{Root: root}.Verify(records.Key{Driver: kind, Handle: request.Volume.Handle})
}
