package plan

import (
	"cmp"
	"time"

	"github.com/belay-storage/belay/internal/core/model"
)

// tombstoneLife is how long a detach is repeated, in case an attach lands late.
// CSI has no fencing token, so this narrows that window and cannot close it.
const tombstoneLife = 10 * time.Minute

// detach makes the driver's call. Only its success removes the attachment: a
// driver that cannot find the volume or the node has not said that it is detached.
// The exception is a node or an attachment that the operator has had forgotten.
func (p *planner) detach(a *model.Attachment, fenced bool) string {
	id, node, driver := a.Source.ID(), p.nodeNamed(a.Node), a.Source.Driver
	failed := p.failure(p.key, detachStep(a.Node)) != nil
	if other := p.onSameMachine(a.Node, a.NodeID); other != nil {
		p.write("hand over "+a.Node, p.removal(a, a.Unsure, fenced), model.AttachmentKey(other.Node, id))
		return ""
	}
	if fenced && failed && !node.Deleted.IsZero() {
		p.write("give up "+a.Node, p.removal(a, true, fenced))
		return ""
	}
	reason := cmp.Or(p.cannotCall(driver, ""), p.missingSecret(a.Source.Secrets.Attach))
	switch {
	case a.Forgotten && (reason != "" || failed):
		p.write("give up "+a.Node, p.removal(a, a.Unsure, fenced))
	case reason != "":
		return reason
	default:
		// A machine that a root has left never unstaged, which some drivers wait for.
		left := failed && changedNodeID(a, node) != ""
		p.do(Step{Kind: Detach, Name: detachStep(a.Node), Writes: p.removal(a, a.Unsure, fenced), Locks: []string{id}, Call: &Call{
			Lane: mainLane(driver), Driver: driver, Secret: a.Source.Secrets.Attach,
			Source: &a.Source, NodeID: a.NodeID, Fenced: (fenced || left) && p.successor(a.Node, driver, a.NodeID) == nil,
		}})
	}
	return ""
}

// removal returns the writes that end an attachment. An unsure one leaves a tombstone.
func (p *planner) removal(a *model.Attachment, unsure, fenced bool) Writes {
	id := a.Source.ID()
	writes := Writes{model.AttachmentKey(a.Node, id): nil}
	if unsure {
		writes[model.TombstoneKey(a.Node, id)] = model.Encode(model.Tombstone{
			Node: a.Node, NodeID: a.NodeID, Source: a.Source, Fenced: fenced, Until: p.Now.Add(tombstoneLife),
		})
	}
	return writes
}

// planTombstone repeats the detach at each audit, and a last time when it has expired.
func (p *planner) planTombstone(t *model.Tombstone) {
	id, driver := t.Source.ID(), t.Source.Driver
	key, attachment := model.TombstoneKey(t.Node, id), model.AttachmentKey(t.Node, id)
	expired := p.Now.After(t.Until)
	unable := p.cannotCall(driver, "") != "" || p.missingSecret(t.Source.Secrets.Attach) != "" || p.onSameMachine(t.Node, t.NodeID) != nil
	switch {
	case p.paused() != "":
	case !expired && (unable || !p.auditDue[key]):
	case p.attachments.has(attachment), unable, expired && p.failure(p.key, recheckStep(t.Node)) != nil:
		p.write("drop tombstone "+t.Node, Writes{key: nil})
	default:
		step := Step{Kind: Recheck, Name: recheckStep(t.Node), Reads: []string{key, attachment}, Locks: []string{id}, object: key, Call: &Call{
			Lane: repeatLane(driver), Driver: driver, Secret: t.Source.Secrets.Attach,
			Source: &t.Source, NodeID: t.NodeID, Fenced: t.Fenced && p.successor(t.Node, driver, t.NodeID) == nil,
		}}
		if expired {
			step.Writes = Writes{key: nil}
		}
		p.do(step)
	}
}
