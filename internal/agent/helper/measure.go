package helper

import (
	"context"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/core/node"
)

// These calls change nothing, so they wait for no other, and none waits for them.
var (
	countQuarantine = query("count quarantine", callee.CountQuarantine)
	measureMount    = query("measure mount", callee.MeasureMount)
	measureDir      = query("measure dir", func(on callee, ctx context.Context, r dirRequest) (api.Usage, error) {
		ctx, cancel := context.WithTimeout(ctx, r.Budget)
		defer cancel()
		return on.MeasureDir(ctx, r.Handle)
	})
)

type dirRequest struct {
	Handle string
	Budget time.Duration
}

// CountQuarantine is that of host.Host.
func (c *Client) CountQuarantine(ctx context.Context, last points.Quarantined) (points.Quarantined, error) {
	return countQuarantine.ask(ctx, route{client: c}, last)
}

// MeasureMount is that of host.Host.
func (c *Client) MeasureMount(ctx context.Context, expect node.Expectation) (api.Usage, error) {
	return measureMount.ask(ctx, route{client: c}, expect)
}

// MeasureDir returns what can be counted of a dir volume in that much time.
func (c *Client) MeasureDir(ctx context.Context, handle string, budget time.Duration) (api.Usage, error) {
	return measureDir.ask(ctx, route{client: c}, dirRequest{handle, budget})
}
