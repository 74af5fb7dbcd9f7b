package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// planAttachments brings one volume's attachments in line with its workloads.
// All of them are under this one key, so no two decisions about them race.
func (p *planner) planAttachments(id string) {
	attachments, wants := p.attachments.linkedTo(p.key), p.wants(id)
	wanted := make(map[string]bool, len(wants))
	for _, w := range wants {
		wanted[w.assignment.Node] = true
	}
	for _, a := range attachments {
		earlier := len(p.Steps)
		state, reason := p.planAttachment(a, wanted[a.Node], rivalOf(attachments, a.Node, a.Source))
		p.sayOfAttachment(a.Node, id, state, cmp.Or(p.firstError(p.Steps[earlier:]), reason))
	}
	for _, w := range wants {
		if node := w.assignment.Node; !p.attachments.has(model.AttachmentKey(node, id)) {
			earlier := len(p.Steps)
			reason := p.begin(w, rivalOf(attachments, node, w.source))
			p.sayOfAttachment(node, id, api.StateWaiting, cmp.Or(p.firstError(p.Steps[earlier:]), reason))
		}
	}
	for _, t := range p.tombstones.linkedTo(p.key) {
		p.planTombstone(t)
	}
	p.Gone = p.noLongerNoted()
}

// planAttachment decides about an attachment that exists.
func (p *planner) planAttachment(a *model.Attachment, wanted bool, rival *model.Attachment) (api.State, string) {
	key, node := model.AttachmentKey(a.Node, a.Source.ID()), p.nodeNamed(a.Node)
	fenced := p.fencedSince(a.Node, a.Term)
	held := a.Held && !fenced
	current := node != nil && a.CurrentFor(node)
	newID := changedNodeID(a, node)
	// Two rival attachments exist only in a restored store. One that is out of date gives way.
	outranked := rival != nil && !current
	movedAway := newID != "" && !a.Held
	unwanted := fenced || !wanted || outranked || movedAway
	switch {
	case p.paused() != "":
		return api.StateWaiting, p.paused()
	case a.Phase == model.Detaching:
		return api.StateDeleting, p.detach(a, fenced)
	case unwanted && held && wanted:
		return api.StateWaiting, p.rivalReason(rival)
	case unwanted && held:
		return api.StateReady, fmt.Sprintf("no workload wants it, and node %s still holds it", a.Node) + p.silentHint(a.Node)
	case unwanted && a.NodeID == "":
		p.write("forget "+a.Node, Writes{key: nil})
		return api.StateDeleting, ""
	case unwanted:
		next := *a
		next.Phase, next.Held = model.Detaching, false
		next.Unsure = a.Unsure || p.unsure[key] || a.Phase == model.Attaching
		p.write("withdraw "+a.Node, Writes{key: model.Encode(next)})
		return api.StateDeleting, ""
	case node == nil:
		return api.StateWaiting, fmt.Sprintf("there is no node %s", a.Node)
	case newID != "" && current:
		return api.StateReady, changedNodeIDReason(a, newID)
	case newID != "" && a.Boot != "" && a.Boot != node.Boot:
		return api.StateWaiting, changedNodeIDReason(a, newID)
	case !current:
		return api.StateWaiting, p.attach(a, node)
	case p.confirmed[key], p.Serving && a.Node == p.config.Node:
		return api.StateReady, ""
	default:
		return api.StateReady, p.attach(a, node)
	}
}

// want is a node's need for a volume.
type want struct {
	assignment *model.Assignment
	source     model.Source
}

// wants returns one want for each node that has a workload for the volume.
func (p *planner) wants(id string) []want {
	var wants []want
	for _, a := range p.assignments.linkedTo(volumeTopic(id)) {
		sameNode := len(wants) > 0 && wants[len(wants)-1].assignment.Node == a.Node
		if a.Release || sameNode || p.fencedSince(a.Node, a.Term) {
			continue
		}
		i := slices.IndexFunc(a.Uses, func(use model.Use) bool { return use.Source.ID() == id && !use.Leaving })
		if i >= 0 && !a.Uses[i].Source.Traits().NodeLocal {
			wants = append(wants, want{a, a.Uses[i].Source})
		}
	}
	return wants
}

func (p *planner) wantedOn(node, id string) bool {
	return slices.ContainsFunc(p.wants(id), func(w want) bool { return w.assignment.Node == node })
}

// rivalOf returns an attachment to another node that rules out one to this node.
func rivalOf(attachments []*model.Attachment, node string, source model.Source) *model.Attachment {
	var found *model.Attachment
	for _, other := range attachments {
		if other.Node != node && (singleNode(source.Access) || singleNode(other.Source.Access)) && (found == nil || other.Held) {
			found = other
		}
	}
	return found
}

// rivalReason says why a rival attachment is still there.
func (p *planner) rivalReason(a *model.Attachment) string {
	const rule = "the volume can be on one node only, and "
	var users []api.Ref
	for _, assignment := range p.assignments.linkedTo(p.key) {
		if assignment.Node == a.Node && !assignment.Released {
			users = append(users, assignment.Workload)
		}
	}
	switch {
	case a.Phase == model.Detaching || p.fencedSince(a.Node, a.Term):
		why := "waiting for the driver"
		if failure := p.failure(p.key, detachStep(a.Node)); failure != nil {
			why = failure.Message
		}
		return explain(rule+"is being detached from node "+a.Node, why)
	case len(users) > 0:
		return fmt.Sprintf(rule+"node %s holds it for %s", a.Node, model.Enumerate(users)) + p.silentHint(a.Node)
	default:
		return fmt.Sprintf(rule+"node %s holds it", a.Node) + p.silentHint(a.Node)
	}
}

func (p *planner) sayOfAttachment(node, id string, state api.State, reason string) {
	if state == api.StateDeleting && reason != "" {
		reason += fmt.Sprintf("; once you have made sure that it is not attached, belay delete attachment %s@%s gives the detach up", id, node)
	}
	if foreign := p.foreign[p.key]; foreign != "" {
		reason = strings.TrimPrefix(reason+"; "+foreign, "; ")
	}
	p.say(model.AttachmentKey(node, id), state, reason)
}

// noLongerNoted returns the attachments that the last plan spoke of, and this one does not.
func (p *planner) noLongerNoted() []string {
	noted := make(map[string]bool, len(p.Notes))
	for i := range p.Notes {
		noted[p.Notes[i].Key] = true
	}
	var gone []string
	for _, key := range p.noted[p.key] {
		if !noted[key] {
			gone = append(gone, key)
		}
	}
	return gone
}
