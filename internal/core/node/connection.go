package node

import (
	"context"
	"fmt"

	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
	"github.com/belay-storage/belay/internal/core/store"
)

// connection is the node's watch of the store.
type connection struct {
	// state is Unreachable, Unreadable or Current, and reason says why it is not Current.
	state  plan.StoreState
	reason string
	// number goes up each time that the connection is lost. The store may be
	// restored in the gap, so an answer from an earlier number is ignored.
	number uint64
}

// storeState says how far the store can be relied on and, unless it is Current, why.
func (n *Node) storeState() (plan.StoreState, string) {
	switch {
	case n.storeOlder:
		return plan.Older, "the store is older than this node's journal, as after a restore from a backup; run belay cluster restored"
	case n.connection.state != plan.Current:
		return n.connection.state, n.connection.reason
	case n.self == nil || n.self.Root != n.config.RootID && n.config.RootID != "":
		return plan.Unregistered, fmt.Sprintf("the store has no record of node %s; restart belay on it", n.config.Name)
	default:
		return plan.Current, ""
	}
}

func (n *Node) storeCurrent() bool {
	state, _ := n.storeState()
	return state == plan.Current
}

// Hear takes a batch from a watch of the node's prefix, in the store that has
// that identity.
func (n *Node) Hear(storeID string, batch store.Batch) {
	// A listing that only fills a gap in the watch may predate the node's own writes.
	fillsGap := n.connection.state != plan.Unreachable && batch.Revision >= n.mirror.Watched()
	if batch.Reset {
		n.storeID = storeID
		n.connection.state, n.connection.reason = plan.Current, ""
		n.undeclare()
	}
	n.take(n.mirror.Heard(batch))
	if batch.Reset && n.self != nil {
		n.recoverFromStore()
		n.storeOlder = fillsGap && n.storeOlder || !n.self.Reporting() && n.journalIsNewer(batch.Revision, fillsGap)
		n.markAll()
	}
}

// Lose says that the store cannot be reached, and why. That lasts until a Reset
// batch that is read after this call.
func (n *Node) Lose(reason string) {
	n.connection = connection{state: plan.Unreachable, reason: reason, number: n.connection.number + 1}
	n.listed = 0
	n.mirror.Disconnect()
	n.markAll()
}

// unreadable stops all work because of an object that cannot be decoded.
func (n *Node) unreadable(err error) {
	if n.connection.state != plan.Unreachable {
		n.connection.state, n.connection.reason = plan.Unreadable, err.Error()
	}
	n.markAll()
}

// StoreIsOlder reports whether the store lacks what this node has already acted on.
// The node then changes nothing until it is given a new epoch.
func (n *Node) StoreIsOlder() bool { return n.storeOlder }

// journalIsNewer reports whether a record rests on a hold, a revision or a term
// that this store, listed at that revision, does not have.
func (n *Node) journalIsNewer(revision model.Revision, fillsGap bool) bool {
	for _, v := range n.volumes {
		r := v.record
		if r == nil || r.Position.Store != n.storeID || r.Position.Term < n.self.Term {
			continue
		}
		if r.NeedsHold() && !v.held() || r.Position.Revision > revision && !fillsGap || r.Position.Term > n.self.Term {
			return true
		}
	}
	return false
}

// commit is a task that writes to the store, if what it rests on is unchanged.
// It calls then with the commit's revision, or with zero if that is not known.
func (n *Node) commit(step string, txn store.Txn, then func(model.Revision)) engine.Task {
	var revision model.Revision
	number := n.connection.number
	return engine.Task{
		Step: step, Commits: true,
		Run: func(ctx context.Context) (err error) {
			revision, err = n.config.Store.Commit(ctx, txn)
			return err
		},
		Done: func(err error) {
			if err != nil || number != n.connection.number {
				revision = 0 // the watch will tell
			} else {
				n.take(n.mirror.Wrote(txn, revision))
			}
			if then != nil {
				then(revision)
			}
		},
	}
}
