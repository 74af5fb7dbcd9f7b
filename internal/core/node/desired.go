package node

import (
	"maps"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
	"github.com/belay-storage/belay/internal/core/store"
)

// desired is what the store says of a volume, without what a fence has ended.
func (n *Node) desired(id string, v *volume) plan.Desired {
	state, reason := n.storeState()
	if state != plan.Current {
		return plan.Desired{Store: state, Reason: reason, Uses: v.declared}
	}
	d := plan.Desired{
		Store: state, Node: n.self, Uses: v.uses, Assignments: n.assignments,
		Position: plan.Position{
			Store: n.storeID, Epoch: n.self.Epoch, Term: n.self.Term,
			Revision: max(n.mirror.Watched(), n.mirror.Revision(n.attachmentKey(id))),
		},
	}
	fenced := func(u plan.Use) bool { return n.assignments[u.Workload].Term != n.self.Term }
	if slices.ContainsFunc(v.uses, fenced) {
		d.Uses = slices.DeleteFunc(slices.Clone(v.uses), fenced)
	}
	if v.attachment != nil && v.attachment.Term == n.self.Term && !n.attachedUnderOldID(v) {
		d.Attachment = v.attachment
	}
	return d
}

// attachedUnderOldID reports whether a restored store has the volume attached under
// an ID that the node no longer has. The record then replaces that attachment.
func (n *Node) attachedUnderOldID(v *volume) bool {
	// A record that was rebuilt from an old marker can be the one that is out of date.
	if d := n.drivers[v.attachment.Source.Driver]; d != nil && d.Info.NodeID == v.attachment.NodeID {
		return false
	}
	r := v.record
	return r != nil && r.NodeID != "" && r.NodeID != v.attachment.NodeID && (n.self.Reporting() || r.Position.Store != n.storeID)
}

// held reports whether the store has a hold on the volume, of whatever term.
func (v *volume) held() bool { return v.attachment != nil && v.attachment.Held }

func (n *Node) attachmentKey(id string) string { return model.AttachmentKey(n.config.Name, id) }

// take brings the node's copy of the store up to date.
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
			n.unreadable(err)
		}
	}
}

func (n *Node) takeSelf(entry store.Entry) (err error) {
	n.self, err = store.Decode[model.Node](entry)
	if n.self != nil && n.self.Reporting() {
		n.storeOlder = false // a new epoch has begun
	}
	n.markAll()
	return err
}

func (n *Node) takeAttachment(id string, entry store.Entry) error {
	attachment, err := store.Decode[model.Attachment](entry)
	v := n.volume(id)
	if v.attachment != nil && attachment != nil && !maps.Equal(v.attachment.Context, attachment.Context) {
		n.volumeWork.Reset(id)
	}
	v.attachment = attachment
	n.volumeWork.Mark(id)
	return err
}

func (n *Node) takeAssignment(workload api.Ref, entry store.Entry) error {
	next, err := store.Decode[model.Assignment](entry)
	if old := n.assignments[workload]; old != nil {
		for _, u := range old.Uses {
			v := n.volume(u.Source.ID())
			v.uses = slices.DeleteFunc(slices.Clone(v.uses), func(u plan.Use) bool { return u.Workload == workload })
			n.volumeWork.Mark(u.Source.ID())
		}
	}
	delete(n.assignments, workload)
	if next != nil {
		n.assignments[workload] = next
		for _, u := range n.usesOf(next) {
			v := n.volume(u.Source.ID())
			v.uses = withUse(v.uses, u)
			n.volumeWork.Reset(u.Source.ID())
		}
	}
	n.markWorkload(workload)
	return err
}
