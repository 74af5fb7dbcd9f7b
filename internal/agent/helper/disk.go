package helper

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/disk"
)

// The calls that only the disk driver has.
var (
	checkDisk = driver.Define(driver.Method{Name: "check"}, disk.Driver.Check,
		func(r disk.CheckRequest) driver.Subject { return driver.Subject{Handle: r.Handle} })
	flushDisk = driver.Define(driver.Method{Name: "flush"},
		func(d disk.Driver, _ context.Context, handle string) (driver.None, error) {
			return driver.None{}, d.Flush(handle)
		}, func(handle string) driver.Subject { return driver.Subject{Handle: handle} })
	diskConditions = driver.Define(driver.Method{Name: "conditions", ReadOnly: true},
		func(d disk.Driver, _ context.Context, handles []string) (map[string]disk.Condition, error) {
			return d.Conditions(handles...)
		}, driver.NoSubject)
	sweepImages = driver.Define(driver.Method{Name: "sweep"},
		func(d disk.Driver, _ context.Context, _ driver.None) (driver.None, error) {
			d.NoteStopped()
			d.Sweep()
			return driver.None{}, nil
		}, driver.NoSubject)
)

// CheckDisk calls disk.Driver.Check in the helper. It takes its turn among the
// volume's calls, so a mount waits until it is done.
func (c *Client) CheckDisk(ctx context.Context, r disk.CheckRequest) (api.Check, error) {
	return checkDisk(ctx, c.driver(builtin.Disk), r)
}

// FlushDisk calls disk.Driver.Flush in the helper. It takes its turn among the volume's calls.
func (c *Client) FlushDisk(ctx context.Context, handle string) error {
	_, err := flushDisk(ctx, c.driver(builtin.Disk), handle)
	return err
}

// DiskConditions calls disk.Driver.Conditions in the helper.
func (c *Client) DiskConditions(ctx context.Context, handles ...string) (map[string]disk.Condition, error) {
	return diskConditions(ctx, c.driver(builtin.Disk), handles)
}

// SweepImages calls disk.Driver.NoteStopped and Sweep in the helper. Only one sweep runs at a time.
func (c *Client) SweepImages(ctx context.Context) error {
	_, err := sweepImages(ctx, c.driver(builtin.Disk), driver.None{})
	return err
}
