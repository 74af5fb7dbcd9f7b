package node

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// view is the node's copy of its part of the store.
type view struct {
	mirror      *store.Mirror
	storeID     string
	self        *model.Node
	assignments map[api.Ref]*model.Assignment
	// silence says why the store is not being heard, and distrust why what it
	// says cannot be acted on.
	silence, distrust string
	behind            bool
	// losses counts the times that the store has stopped being heard.
	losses uint64
}

func newView() view {
	return view{
		mirror:      store.NewMirror(),
		assignments: map[api.Ref]*model.Assignment{},
		silence:     "the store has not been read yet",
	}
}

// Hear takes a batch from a watch of the node's prefix, in the store that has
// that identity.
func (n *Node) Hear(storeID string, batch store.Batch) {
	// A listing that merely bridges a gap in the watch may predate the node's own writes.
	bridges := n.silence == "" && batch.Revision >= n.mirror.Watched()
	if batch.Reset {
		n.storeID, n.silence, n.distrust = storeID, "", ""
		n.undeclare()
	}
	n.take(n.mirror.Heard(batch))
	if batch.Reset && n.self != nil {
		n.claimPoints()
		n.behind = bridges && n.behind || !n.self.Reporting() && n.aheadOf(batch.Revision, bridges)
		n.markAll()
	}
}

// Lose says that the store cannot be heard, and why. A Reset batch that is read
// after this call ends that.
func (n *Node) Lose(reason string) {
	n.silence = reason
	n.losses++
	n.listed = 0
	n.mirror.Disconnect()
	n.markAll()
}

// Behind reports whether the store lacks what this node has already acted on.
// The node then changes nothing until it is given a new epoch.
func (n *Node) Behind() bool { return n.behind }

func (n *Node) aheadOf(revision model.Revision, bridges bool) bool {
	for _, v := range n.volumes {
		r := v.record
		if r == nil || r.Standing.Store != n.storeID || r.Standing.Term < n.self.Term {
			continue
		}
		unheld := r.needsHold() && (v.attachment == nil || !v.attachment.Held)
		if unheld || r.Standing.Revision > revision && !bridges || r.Standing.Term > n.self.Term {
			return true
		}
	}
	return false
}

// doubt says why the store's word is not known, and whether that stops all work.
func (n *Node) doubt() (reason string, frozen bool) {
	switch {
	case n.behind:
		return "the store is older than this node's journal, as after a restore from a backup; run belay cluster restored", true
	case n.silence != "":
		return n.silence, false
	case n.distrust != "":
		return n.distrust, true
	case n.self == nil || n.self.Root != n.config.RootID && n.config.RootID != "":
		return fmt.Sprintf("the store has no record of node %s; restart belay on it", n.config.Name), false
	default:
		return "", false
	}
}

func (n *Node) desired(id string, v *volume) desired {
	var d desired
	if d.doubt, d.frozen = n.doubt(); !d.known() {
		d.uses = v.declared
		return d
	}
	d.node = n.self
	d.standing = standing{
		Store: n.storeID, Epoch: n.self.Epoch, Term: n.self.Term,
		Revision: max(n.mirror.Watched(), n.mirror.Revision(n.attachmentKey(id))),
	}
	d.uses = v.uses
	if slices.ContainsFunc(v.uses, n.voidUse) {
		d.uses = slices.DeleteFunc(slices.Clone(v.uses), n.voidUse)
	}
	if v.attachment != nil && v.attachment.Term == n.self.Term && !n.outdated(v) {
		d.attachment = v.attachment
	}
	return d
}

func (n *Node) voidUse(u use) bool { return n.assignments[u.workload].Term != n.self.Term }

func (n *Node) attachmentKey(id string) string { return model.AttachmentKey(n.config.Name, id) }

func (n *Node) take(entries []store.Entry) {
	for _, entry := range entries {
		var err error
		switch at := model.Parse(entry.Key); at.Kind {
		case api.KindNode:
			err = n.takeSelf(entry)
		case api.KindAttachment:
			err = n.takeAttachment(at.Name, entry)
		case model.KindAssignment:
			err = n.takeAssignment(api.Ref{Kind: api.KindWorkload, Namespace: at.Namespace, Name: at.Name}, entry)
		}
		if err != nil {
			n.distrust = err.Error()
			n.markAll()
		}
	}
}

func (n *Node) takeSelf(entry store.Entry) (err error) {
	n.self, err = store.Decode[model.Node](entry)
	n.behind = n.behind && (n.self == nil || !n.self.Reporting())
	n.markAll()
	return err
}

func (n *Node) takeAttachment(id string, entry store.Entry) error {
	attachment, err := store.Decode[model.Attachment](entry)
	v := n.volume(id)
	if v.attachment != nil && attachment != nil && !maps.Equal(v.attachment.Context, attachment.Context) {
		n.work.Reset(id)
	}
	v.attachment = attachment
	n.work.Mark(id)
	return err
}

func (n *Node) takeAssignment(workload api.Ref, entry store.Entry) error {
	next, err := store.Decode[model.Assignment](entry)
	if old := n.assignments[workload]; old != nil {
		for _, u := range old.Uses {
			v := n.volume(u.Source.ID())
			v.uses = slices.DeleteFunc(slices.Clone(v.uses), func(u use) bool { return u.workload == workload })
			n.work.Mark(u.Source.ID())
		}
	}
	delete(n.assignments, workload)
	if next != nil {
		n.assignments[workload] = next
		for _, u := range n.usesOf(next) {
			v := n.volume(u.Source.ID())
			v.uses = withUse(v.uses, u)
			n.work.Reset(u.Source.ID())
		}
	}
	n.markWorkload(workload)
	return err
}

func (n *Node) markAll() {
	n.chores.Mark(choreRegister)
	n.chores.Mark(choreList)
	for _, id := range n.ids() {
		n.work.Mark(id)
	}
	for _, workload := range slices.SortedFunc(maps.Keys(n.assignments), model.CompareRefs) {
		n.markWorkload(workload)
	}
}

// commit is a task that writes to the store, if what it rests on is unchanged.
func (n *Node) commit(step string, txn store.Txn, then func(model.Revision)) engine.Task {
	var revision model.Revision
	losses := n.losses
	return engine.Task{
		Step: step, Commits: true,
		Run: func(ctx context.Context) (err error) {
			revision, err = n.config.Store.Commit(ctx, txn)
			return err
		},
		Done: func(err error) {
			// The store that answered may since have been restored. Its watch will tell.
			if err != nil || losses != n.losses {
				revision = 0
			} else {
				n.take(n.mirror.Wrote(txn, revision))
			}
			if then != nil {
				then(revision)
			}
		},
	}
}

// planRegistration keeps the node's own object true. A driver that has gone
// stays in it, because its volumes are still this node's.
func (n *Node) planRegistration() []engine.Task {
	if reason, _ := n.doubt(); reason != "" {
		return nil
	}
	next := *n.self
	next.Boot, next.Stopped, next.Drivers = n.config.Boot, false, map[string]model.DriverInfo{}
	maps.Copy(next.Drivers, n.self.Drivers)
	for name, d := range n.drivers {
		if _, builtIn := builtin.Lookup(name); !builtIn {
			next.Drivers[name] = d.Info
		}
	}
	if n.self.Reporting() && n.listingTried() && n.holdsStated() {
		next.Reported = next.Epoch
	}
	value := model.Encode(next)
	if slices.Equal(value, model.Encode(n.self)) {
		return nil
	}
	return []engine.Task{n.commit(choreRegister, n.mirror.Txn(map[string][]byte{model.NodeKey(n.config.Name): value}), nil)}
}

// holdsStated reports whether the store shows a hold for every record, and no other.
func (n *Node) holdsStated() bool {
	for id, v := range n.volumes {
		s, r := n.situation(id, v), v.record
		switch {
		case r == nil && s.held() && len(v.orphans) == 0, !s.durable:
			return false
		case r == nil || s.void(r):
		case !r.identified() && s.attachment != nil && !s.held():
			return false
		case r.Standing.Store != n.storeID || r.Standing.Epoch != n.self.Epoch || r.needsHold() && !s.held():
			return false
		}
	}
	return true
}
