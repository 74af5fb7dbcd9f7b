package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// want is a node's need for a volume.
type want struct {
	assignment *model.Assignment
	source     model.Source
}

// wants returns one want for each node that has a workload for the volume.
func (v *view) wants(id string) []want {
	var wants []want
	for _, a := range among(v, v.assignments, volumeTopic(id)) {
		if a.Release || v.void(a.Node, a.Term) || len(wants) > 0 && wants[len(wants)-1].assignment.Node == a.Node {
			continue
		}
		i := slices.IndexFunc(a.Uses, func(use model.Use) bool { return use.Source.ID() == id })
		if source := a.Uses[i].Source; !source.Traits().NodeLocal {
			wants = append(wants, want{a, source})
		}
	}
	return wants
}

func (v *view) wantedOn(node, id string) bool {
	return slices.ContainsFunc(v.wants(id), func(w want) bool { return w.assignment.Node == node })
}

// planAttachments brings one volume's attachments in line with its workloads.
// All of them are under this one key, so no two decisions about them race.
func (v *view) planAttachments(id string) decision {
	var d decision
	attachments, wants := among(v, v.attachments, volumeTopic(id)), v.wants(id)
	wanted := make(map[string]bool, len(wants))
	for _, w := range wants {
		wanted[w.assignment.Node] = true
	}
	report := func(node string, now api.State, reason string, since int) {
		reason = cmp.Or(v.failed(volumeTopic(id), d.steps[since:]...), reason)
		if now == api.StateDeleting && reason != "" {
			reason += fmt.Sprintf("; once you have made sure that it is not attached, belay delete attachment %s@%s gives the detach up", id, node)
		}
		if foreign := v.foreign[volumeTopic(id)]; foreign != "" {
			reason = strings.TrimPrefix(reason+"; "+foreign, "; ")
		}
		d.say(model.AttachmentKey(node, id), now, reason)
	}
	for _, a := range attachments {
		since := len(d.steps)
		now, reason := v.keep(&d, a, wanted[a.Node], rival(attachments, a.Node, a.Source))
		report(a.Node, now, reason, since)
	}
	for _, w := range wants {
		if node := w.assignment.Node; v.attachments[model.AttachmentKey(node, id)] == nil {
			since := len(d.steps)
			report(node, api.StateWaiting, v.begin(&d, w, rival(attachments, node, w.source)), since)
		}
	}
	for _, t := range among(v, v.tombstones, volumeTopic(id)) {
		v.recheck(&d, t)
	}
	return d
}

// rival returns an attachment to another node that rules out one to this node.
func rival(attachments []*model.Attachment, node string, source model.Source) *model.Attachment {
	var found *model.Attachment
	for _, other := range attachments {
		if other.Node != node && (singleNode(source.Access) || singleNode(other.Source.Access)) && (found == nil || other.Held) {
			found = other
		}
	}
	return found
}

// keep decides about an attachment that exists.
func (v *view) keep(d *decision, a *model.Attachment, wanted bool, rival *model.Attachment) (api.State, string) {
	key, node := model.AttachmentKey(a.Node, a.Source.ID()), v.nodeNamed(a.Node)
	void := v.void(a.Node, a.Term)
	current := node != nil && a.CurrentFor(node)
	renamed := newID(a, node)
	// Only a restored store has rivals. One that no node holds gives way.
	unwanted := void || !wanted || rival != nil && !current || renamed != "" && !a.Held
	switch {
	case v.paused() != "":
		return api.StateWaiting, v.paused()
	case a.Phase == model.Detaching:
		return api.StateDeleting, v.detach(d, a, void)
	case unwanted && a.Held && !void && wanted:
		return api.StateWaiting, v.heldBy(rival)
	case unwanted && a.Held && !void:
		return api.StateReady, fmt.Sprintf("no workload wants it, and node %s still holds it", a.Node) + v.silence(a.Node)
	case unwanted && a.NodeID == "":
		d.write("forget "+a.Node, writes{key: nil})
		return api.StateDeleting, ""
	case unwanted:
		next := *a
		next.Phase, next.Held = model.Detaching, false
		next.Unsure = a.Unsure || v.unsure[key] || a.Phase == model.Attaching
		d.write("withdraw "+a.Node, writes{key: model.Encode(next)})
		return api.StateDeleting, ""
	case node == nil:
		return api.StateWaiting, fmt.Sprintf("there is no node %s", a.Node)
	case renamed != "" && current:
		return api.StateReady, renaming(a, renamed)
	case renamed != "" && a.Boot != "" && a.Boot != node.Boot:
		return api.StateWaiting, renaming(a, renamed)
	case current && (v.confirmed[key] || v.serving != nil && a.Node == v.node && v.serving(a.Source.ID())):
		return api.StateReady, ""
	case current:
		return api.StateReady, v.attach(d, a, node)
	default:
		return api.StateWaiting, v.attach(d, a, node)
	}
}

func (v *view) heldBy(a *model.Attachment) string {
	var users []api.Ref
	for _, assignment := range among(v, v.assignments, volumeTopic(a.Source.ID())) {
		if assignment.Node == a.Node && !assignment.Released {
			users = append(users, assignment.Workload)
		}
	}
	switch {
	case a.Phase == model.Detaching || v.void(a.Node, a.Term):
		return explain(fmt.Sprintf("the volume can be on one node only, and is being detached from node %s", a.Node),
			cmp.Or(v.failed(volumeTopic(a.Source.ID()), step{name: "detach " + a.Node}), "waiting for the driver"))
	case len(users) > 0:
		return fmt.Sprintf("the volume can be on one node only, and node %s holds it for %s", a.Node, model.Enumerate(users)) + v.silence(a.Node)
	default:
		return fmt.Sprintf("the volume can be on one node only, and node %s holds it", a.Node) + v.silence(a.Node)
	}
}

// nodeID returns the node's name at the driver if the volume must be attached,
// and otherwise nothing. If that cannot be known yet, it says why.
func (v *view) nodeID(source model.Source, node *model.Node) (id, reason string) {
	if _, builtIn := builtin.Lookup(source.Driver); builtIn || source.Inline() {
		return "", ""
	}
	there, registered := node.Drivers[source.Driver]
	here := v.connected[source.Driver]
	switch {
	case !registered:
		return "", notOnNode(source.Driver, node.Name)
	case v.settingsOf(source.Driver).SkipAttach:
		return "", ""
	case there.Attaches || here != nil && here.Info.Attaches:
		return there.NodeID, ""
	case there.NeedsController:
		_, reason = v.controllerOf(source.Driver, "")
		if reason != "" {
			reason += ", or apply a CSIDriver with attachRequired: false"
		}
		return "", reason
	default:
		return "", ""
	}
}

// begin records the intent to attach, unless something stands in the way.
func (v *view) begin(d *decision, w want, rival *model.Attachment) string {
	node, source := v.nodeNamed(w.assignment.Node), w.source
	switch {
	case v.paused() != "":
		return v.paused()
	case node == nil || node.Fence != nil:
		return fmt.Sprintf("node %s is fenced", w.assignment.Node)
	case rival != nil:
		return v.heldBy(rival)
	}
	nodeID, reason := v.nodeID(source, node)
	if reason == "" && nodeID != "" {
		_, reason = v.controllerOf(source.Driver, "")
	}
	if reason != "" {
		return reason
	}
	key := model.AttachmentKey(node.Name, source.ID())
	s := step{name: "begin " + node.Name, read: []string{model.NodeKey(node.Name), model.AssignmentKey(node.Name, w.assignment.Workload)}}
	if slots, limit := slotsTopic(node.Name, source.Driver), node.Drivers[source.Driver].MaxVolumes; limit > 0 && !source.Inline() {
		if int64(v.linked[slots].size()) >= limit {
			d.await = append(d.await, slots)
			return fmt.Sprintf("driver %s allows node %s %d volumes, and it has that many; release one", source.Driver, node.Name, limit)
		}
		s.locks = []string{slots}
	}
	next := model.Attachment{Node: node.Name, Source: source, NodeID: nodeID, Phase: model.Attaching, Term: node.Term}
	if nodeID == "" {
		next.Phase, next.Boot, next.Epoch = model.Attached, node.Boot, node.Epoch
	}
	s.put = writes{}
	if grave := model.TombstoneKey(node.Name, source.ID()); v.tombstones[grave] != nil {
		next.Unsure, s.put[grave] = true, nil
	}
	s.put[key] = model.Encode(next)
	s.then = func() []string { delete(v.confirmed, key); return nil }
	d.do(s)
	return ""
}

// attach makes or repeats the driver's call, and hands its answer to the node.
func (v *view) attach(d *decision, a *model.Attachment, node *model.Node) string {
	key, next := model.AttachmentKey(a.Node, a.Source.ID()), *a
	next.Phase, next.Boot, next.Epoch = model.Attached, node.Boot, node.Epoch
	s := step{name: "attach " + a.Node, read: []string{key}, then: func() []string { v.confirmed[key] = true; return nil }}
	if a.NodeID == "" {
		// A node that wrote a lost attachment again may not have known of the attach.
		nodeID, reason := v.nodeID(a.Source, node)
		switch {
		case a.CurrentFor(node):
			return ""
		case reason != "":
			return reason
		case nodeID != "":
			next.NodeID, next.Phase, s.then = nodeID, model.Attaching, nil
		}
		s.put = writes{key: model.Encode(next)}
		d.do(s)
		return ""
	}
	controller, reason := v.controllerOf(a.Source.Driver, "")
	if reason = cmp.Or(reason, v.missingSecret(d, a.Source.Secrets.Attach)); reason != "" {
		return reason
	}
	current := a.CurrentFor(node)
	s.attaches = key
	if s.lane, s.locks = a.Source.Driver+"/controller", []string{a.Source.ID()}; current {
		s.lane += "/again" // confirming what is attached must not keep new workloads in line
	}
	s.call = func(ctx context.Context, from store.Store) (writes, error) {
		secrets, err := store.ReadSecrets(ctx, from, a.Source.Secrets.Attach)
		if err != nil {
			return nil, err
		}
		next.Context, err = controller.Attach(ctx, driver.AttachRequest{Volume: a.Source.DriverVolume, NodeID: a.NodeID, Secrets: secrets})
		if err != nil || current && maps.Equal(next.Context, a.Context) {
			return nil, err
		}
		return writes{key: model.Encode(next)}, nil
	}
	d.do(s)
	return ""
}

// detach makes the driver's call. Only its success removes the attachment: a
// driver that cannot find the volume or the node has not said that it is
// detached. The operator's word that a fenced node is gone for good stands in.
func (v *view) detach(d *decision, a *model.Attachment, fenced bool) string {
	id, name := a.Source.ID(), "detach "+a.Node
	if twin := v.twin(a.Node, id, a.NodeID); twin != nil {
		d.write("hand over "+a.Node, v.bury(a, fenced), model.AttachmentKey(twin.Node, id))
		return ""
	}
	if fenced && !v.nodeNamed(a.Node).Deleted.IsZero() && v.failure(volumeTopic(id), name) != nil {
		unsure := *a
		unsure.Unsure = true
		d.write("give up "+a.Node, v.bury(&unsure, fenced))
		return ""
	}
	controller, reason := v.controllerOf(a.Source.Driver, "")
	reason = cmp.Or(reason, v.missingSecret(d, a.Source.Secrets.Attach))
	if a.Forgotten && (reason != "" || v.failure(volumeTopic(id), name) != nil) {
		d.write("give up "+a.Node, v.bury(a, fenced))
		return ""
	}
	if reason != "" {
		return reason
	}
	// A machine that a root has left never unstaged, which some drivers wait for.
	left := newID(a, v.nodeNamed(a.Node)) != "" && v.failure(volumeTopic(id), name) != nil
	put, off := v.bury(a, fenced), v.outOfService(fenced || left, a.Node, a.Source.Driver, a.NodeID)
	d.do(step{name: name, lane: a.Source.Driver + "/controller", locks: []string{id}, put: put,
		call: func(ctx context.Context, from store.Store) (writes, error) {
			return put, detachFrom(ctx, from, controller, a.Source, a.NodeID, off)
		}})
	return ""
}

func detachFrom(ctx context.Context, from store.Store, controller driver.Driver, source model.Source, nodeID string, fenced bool) error {
	secrets, err := store.ReadSecrets(ctx, from, source.Secrets.Attach)
	if err != nil {
		return err
	}
	return controller.Detach(ctx, driver.DetachRequest{Handle: source.Handle, NodeID: nodeID, Fenced: fenced, Secrets: secrets})
}
