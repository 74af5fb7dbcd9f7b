package daemon

import (
	"context"
	"time"

	"github.com/belay-storage/belay/internal/core/model"
)

// settleLimit bounds the work that one command does beyond its own.
const settleLimit = 30 * time.Second

// attend is called by each request that waits.
func (d *Daemon) attend(ctx context.Context) (done func()) {
	d.engage(ctx)
	if d.member == nil {
		return func() {}
	}
	return d.member.watchOthers()
}

// engage lets a single command's daemon call drivers. It waits until now, and
// until the command's change has reached the node, so that it does not first
// set up again what it was started to delete.
func (d *Daemon) engage(ctx context.Context) {
	if d.config.Mode == Once {
		d.engaged.Do(func() {
			d.rest(ctx)
			d.loop.Do(d.loop.Engine().Resume)
		})
	}
}

// Settle waits until all that can be done now has been, or is stalled.
func (d *Daemon) Settle(ctx context.Context) {
	d.engage(ctx)
	if d.rest(ctx); d.reap(ctx) {
		d.rest(ctx)
	}
}

func (d *Daemon) rest(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	defer context.AfterFunc(d.ctx, cancel)()
	if d.member != nil { // other nodes' work is not this command's to wait for
		d.loop.Await(ctx, d.loop.Engine().Settled)
		return
	}
	for last := model.Revision(-1); ctx.Err() == nil; {
		_, revision, err := d.store.List(ctx, model.ClusterKey)
		if err != nil || revision == last {
			return
		}
		last = revision
		d.loop.Await(ctx, func() bool { return d.heard >= revision && d.loop.Engine().Settled() })
	}
}
