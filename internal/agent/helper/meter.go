package helper

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/meter"
	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/driver/pool"
)

// poolMeter lasts as long as the helper does.
var poolMeter meter.Meter

// These calls change nothing, so they wait for no other, and none waits for them.
var (
	measureVolumes = define("measure volumes", func(_ *points.Host, ctx context.Context, r meter.Request) (meter.Usages, error) {
		return poolMeter.Volumes(ctx, r)
	})
	measurePool = define("measure pool", func(_ *points.Host, ctx context.Context, r meter.Request) (api.Pool, error) {
		return poolMeter.Pool(ctx, r)
	})
	measureFilesystem = define("measure filesystem", func(_ *points.Host, _ context.Context, p pool.Pool) (api.Pool, error) {
		return meter.Filesystem(p)
	})
)

// MeasureVolumes calls meter.Meter.Volumes in the helper.
func (c *Client) MeasureVolumes(ctx context.Context, r meter.Request) (meter.Usages, error) {
	return measureVolumes.ask(ctx, route{client: c}, r)
}

// MeasurePool calls meter.Meter.Pool in the helper.
func (c *Client) MeasurePool(ctx context.Context, r meter.Request) (api.Pool, error) {
	return measurePool.ask(ctx, route{client: c}, r)
}

// MeasureFilesystem calls meter.Filesystem in the helper.
func (c *Client) MeasureFilesystem(ctx context.Context, p pool.Pool) (api.Pool, error) {
	return measureFilesystem.ask(ctx, route{client: c}, p)
}
