package node

import (
	"context"

	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
)

// List asks for the node's data and records to be compared with the store, as
// soon as that can be read. The store asks for it too, with the mark Unlisted.
func (n *Node) List() {
	n.listingDue = true
	n.nodeWork.Mark(workList)
}

// InUse returns the volumes that the journal has, except those from before a fence.
func (n *Node) InUse() []model.Source {
	var sources []model.Source
	for _, id := range n.ids() {
		v := n.volumes[id]
		if desired := n.desired(id, v); v.record.Identified() && !desired.FencedSince(v.record) {
			sources = append(sources, v.record.Source)
		}
	}
	return sources
}

func (n *Node) planListing() []engine.Task {
	if !n.storeCurrent() || n.nodeWork.Running(workList) {
		return nil
	}
	revision := n.mirror.Revision(model.NodeKey(n.config.Name))
	storeAsks := n.self.Unlisted != 0 && n.listed != revision
	if !n.listingDue && !storeAsks {
		return nil
	}
	inUse, number := n.InUse(), n.connection.number
	return []engine.Task{{
		Step: workList, Lane: workList,
		Run: func(ctx context.Context) error { return n.config.Compare(ctx, inUse) },
		Done: func(err error) {
			if err == nil && number == n.connection.number {
				n.listingDue, n.listed = false, revision
			}
			// The mark may have been answered although a record could not be written.
			n.listingDue = n.listingDue || err != nil
			n.nodeWork.Mark(workRegister)
		},
	}}
}

// listingTried reports whether the store has all that the node can list. A pool
// that cannot be read holds up only this node's new volumes, and not the cluster.
func (n *Node) listingTried() bool {
	return n.self.Unlisted == 0 || n.nodeWork.Failure(workList, workList) != nil
}
