package node

import (
	"context"

	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
)

// choreList compares the node's data and records with the store.
const choreList = "list"

// List asks for the node's data and records to be compared with the store, as
// soon as that can be heard. The store asks for it too, with the mark Unlisted.
func (n *Node) List() {
	n.listingDue = true
	n.chores.Mark(choreList)
}

// InUse returns the volumes that the journal has, and that no fence has made void.
func (n *Node) InUse() []model.Source {
	var sources []model.Source
	for _, id := range n.ids() {
		v := n.volumes[id]
		if v.record != nil && v.record.identified() && !n.desired(id, v).void(v.record) {
			sources = append(sources, v.record.Source)
		}
	}
	return sources
}

func (n *Node) planListing() []engine.Task {
	reason, _ := n.doubt()
	if reason != "" || !n.listingDue && (n.self.Unlisted == 0 || n.listed == n.mirror.Revision(model.NodeKey(n.config.Name))) || n.chores.Running(choreList) {
		return nil
	}
	inUse, mark, losses := n.InUse(), n.mirror.Revision(model.NodeKey(n.config.Name)), n.losses
	return []engine.Task{{
		Step: choreList, Lane: choreList,
		Run: func(ctx context.Context) error { return n.config.Compare(ctx, inUse) },
		Done: func(err error) {
			if err == nil && losses == n.losses {
				n.listingDue, n.listed = false, mark
			}
			n.chores.Mark(choreRegister)
		},
	}}
}

// listingTried reports whether the store has all that the node can list. A pool
// that cannot be read holds up only this node's new volumes, and not the cluster.
func (n *Node) listingTried() bool {
	return n.self.Unlisted == 0 || n.chores.Failure(choreList, choreList) != nil
}
