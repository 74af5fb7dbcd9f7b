package helper

import (
	"context"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/driver/disk"
)

var sweepImages = command("sweep of images", func(on callee, _ context.Context, _ none) error {
	on.Driver.(disk.Driver).Sweep()
	return nil
})

// SweepImages is disk.Driver.Sweep. Only one is ever outstanding.
func (c *Client) SweepImages(ctx context.Context) error {
	return sweepImages.do(ctx, route{client: c, driver: builtin.Disk, volume: "images"}, none{})
}
