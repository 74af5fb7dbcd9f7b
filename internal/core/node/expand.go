package node

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node/plan"
	"github.com/belay-storage/belay/internal/core/scrub"
	"github.com/belay-storage/belay/internal/core/store"
)

func (n *Node) expandTask(id string, v *volume, desired plan.Desired, step plan.Step) engine.Task {
	c, size := n.newCall(id, v, desired, step), desired.WantedSize()
	var secret api.Ref
	for i := range desired.Uses {
		if u := &desired.Uses[i]; u.Size == size {
			secret = u.Source.Secrets.NodeExpand
		}
	}
	return n.callTask(v, step, c, func(ctx context.Context) error {
		err := c.expand(ctx, size, secret)
		c.outcome.Growth = growthAfter(size, err)
		return err
	})
}

func (c *call) expand(ctx context.Context, size int64, secret api.Ref) error {
	secrets, err := store.ReadSecrets(ctx, c.config.Store, secret)
	if err != nil {
		return err
	}
	request := driver.ExpandOnNodeRequest{Volume: c.record.Source.DriverVolume, Size: size, Path: c.point.Mount(c.config.Root), Secrets: secrets}
	if c.record.Stages {
		request.StagingPath = layout.Point{Volume: c.point.Volume}.Mount(c.config.Root)
	}
	_, err = driver.ExpandOnNode(ctx, c.driver, request)
	return err
}

// growthAfter turns the call's error into the planner's plain data.
func growthAfter(size int64, err error) api.Growth {
	growth := api.Growth{State: api.GrowthRunning, Size: size}
	if err == nil {
		return growth
	}
	growth.Reason = scrub.Text(err.Error())
	switch driver.CodeOf(err) {
	case driver.InUse:
		growth.State = api.GrowthDeferred
	case driver.Rejected, driver.NotFound, driver.Unimplemented:
		growth.State = api.GrowthFailed
	}
	return growth
}
