package daemon

import (
	"context"
	"time"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/core/store"
)

// listPatience is how long a single command waits for the pool to be listed.
const listPatience = 2 * time.Second

func (d *Daemon) comparer(s store.Store) records.Comparer {
	return records.Comparer{Store: s, Files: d.helper.Records(), Node: d.identity.Node, Sole: d.member == nil, Trial: d.passive(), Now: time.Now}
}

// listVolumes has a single host's store show the volumes that only its disks know
// of. A single command waits for that, since it may be about one of them.
func (d *Daemon) listVolumes(ctx context.Context) {
	self, _, _ := store.Read[model.Node](ctx, d.store, model.NodeKey(d.identity.Node))
	switch {
	case d.config.Root == nil, d.passive() && self != nil && self.Unlisted == 0:
		return
	case d.config.Mode != Serve:
		ctx, cancel := context.WithTimeout(ctx, listPatience)
		defer cancel()
		var inUse []model.Source
		d.loop.Do(func() { inUse = d.node.InUse() })
		err := d.comparer(d.store).Compare(ctx, inUse)
		if err == nil {
			return
		}
		if d.passive() {
			d.news = append(d.news, "the data in this node's pool cannot be listed: "+err.Error())
		}
	}
	d.loop.Do(d.node.List)
}
