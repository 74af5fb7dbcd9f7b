package plan

import (
	"cmp"
	"fmt"

	"github.com/belay-storage/belay/internal/core/model"
)

// begin stores the intent to attach, or says what stands in the way.
func (p *planner) begin(w want, rival *model.Attachment) string {
	node, source := p.nodeNamed(w.assignment.Node), w.source
	switch {
	case p.paused() != "":
		return p.paused()
	case node == nil || node.Fence != nil:
		return fmt.Sprintf("node %s is fenced", w.assignment.Node)
	case rival != nil:
		return p.rivalReason(rival)
	case p.outOfReach(source, node) != "":
		return p.outOfReach(source, node)
	}
	nodeID, reason := p.nodeID(source, node)
	slots, limit := slotsTopic(node.Name, source.Driver), node.Drivers[source.Driver].MaxVolumes
	limited := limit > 0 && !source.Inline()
	switch {
	case reason != "":
		return reason
	case nodeID != "" && p.cannotCall(source.Driver, "") != "":
		return p.cannotCall(source.Driver, "")
	case limited && int64(p.linked[slots].size()) >= limit:
		p.await(slots)
		return fmt.Sprintf("driver %s allows node %s %d volumes, and it has that many; release one", source.Driver, node.Name, limit)
	}

	id := source.ID()
	step := Step{
		Kind: Begin, Name: "begin " + node.Name, Writes: Writes{}, object: model.AttachmentKey(node.Name, id),
		Reads: []string{model.NodeKey(node.Name), model.AssignmentKey(node.Name, w.assignment.Workload)},
	}
	if limited {
		step.Locks = []string{slots}
	}
	if info := p.drivers[source.Driver]; info != nil && info.ExpandsOffline {
		// A growth that was planned while the volume was idle must end before it is used.
		step.Locks = append(step.Locks, id)
	}
	next := model.Attachment{Node: node.Name, Source: source, NodeID: nodeID, Phase: model.Attaching, Term: node.Term}
	if nodeID == "" {
		next = attachedTo(node, next)
	}
	// The attachment takes over from a tombstone, whose detach would now do harm.
	if tombstone := model.TombstoneKey(node.Name, id); p.tombstones.has(tombstone) {
		next.Unsure = true
		step.Writes[tombstone] = nil
	}
	step.Writes[step.object] = model.Encode(next)
	p.do(step)
	return ""
}

// attach makes or repeats the driver's call, whose answer the node needs.
func (p *planner) attach(a *model.Attachment, node *model.Node) string {
	if a.NodeID == "" {
		return p.renew(a, node)
	}
	id, driver := a.Source.ID(), a.Source.Driver
	if reason := cmp.Or(p.cannotCall(driver, ""), p.missingSecret(a.Source.Secrets.Attach)); reason != "" {
		return reason
	}
	key, next := model.AttachmentKey(a.Node, id), attachedTo(node, *a)
	call := &Call{
		Lane: mainLane(driver), Driver: driver, Secret: a.Source.Secrets.Attach,
		Source: &a.Source, NodeID: a.NodeID, attached: &next, confirming: a.CurrentFor(node),
	}
	if call.confirming {
		call.Lane = repeatLane(driver)
	}
	p.do(Step{Kind: Attach, Name: "attach " + a.Node, Reads: []string{key}, Locks: []string{id}, Call: call, object: key})
	return ""
}

// renew brings an attachment that has no node ID up to date with its node.
func (p *planner) renew(a *model.Attachment, node *model.Node) string {
	if a.CurrentFor(node) {
		return ""
	}
	key, next := model.AttachmentKey(a.Node, a.Source.ID()), attachedTo(node, *a)
	switch nodeID, reason := p.nodeID(a.Source, node); {
	case reason != "":
		return reason
	case p.outOfReach(a.Source, node) != "":
		return p.outOfReach(a.Source, node)
	case nodeID != "":
		// A node that put a lost attachment back may not have known of the attach.
		next.NodeID, next.Phase = nodeID, model.Attaching
		p.write("attach "+a.Node, Writes{key: model.Encode(next)})
	default:
		p.do(Step{Kind: Renew, Name: "attach " + a.Node, Writes: Writes{key: model.Encode(next)}, object: key})
	}
	return ""
}

// attachedTo returns an attachment that the node may rely on until it reboots, or
// the store is restored.
func attachedTo(node *model.Node, a model.Attachment) model.Attachment {
	a.Phase, a.Boot, a.Epoch = model.Attached, node.Boot, node.Epoch
	return a
}
