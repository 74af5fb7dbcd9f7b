package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// planVolume makes, grows and destroys a volume's data, and removes a deleted volume
// once no claim has it.
func (p *planner) planVolume(volume *model.Volume) {
	deleted, failure := !volume.Deleted.IsZero(), p.failure(p.key, createStep)
	// An abandoned volume is one whose claim was deleted while it could not be made.
	abandoned := volume.Provision != nil && volume.Retained && failure != nil
	reason := ""
	switch {
	case p.forbidden(volume):
		p.spare(volume)
	case p.guardDue(volume):
		reason = p.fileGuard(volume)
	case deleted && !volume.Destroy && !bound(volume) && volume.Guard.Protected && volume.Provision == nil:
		reason = staysProtected(volume)
	case deleted && !volume.Destroy && !bound(volume):
		p.removeVolume(volume)
	case abandoned && failure.Cause == Declined:
		// The call is idempotent, so a volume that an earlier one made would have been returned.
		p.removeVolume(volume)
	case abandoned && volume.Destroy && volume.Node != "":
		// A built-in volume's handle follows from its request, so it can be destroyed without being made first.
		handle := builtin.Handle(volume.Name, poolOf(volume.Spec.CSI.Driver, volume.Provision.Parameters))
		if from := volume.Provision.Undelete; from != nil {
			handle = from.Handle
		}
		p.write("abandon", Writes{p.key: model.Encode(volume.Made(model.Created{Handle: handle}))})
	case volume.Provision != nil:
		reason = p.create(volume)
	case volume.Destroy:
		reason = p.destroy(volume)
	case deleted:
		reason = "it is still used by " + volume.Claim.String()
	}
	reason = cmp.Or(reason, p.firstError(p.Steps))
	if reason != "" && volume.Destroy && p.mayBeGone(volume) {
		reason += forgetHint(volume.Name, volume.Claim.Namespace)
	}
	var users []api.Ref
	if bound(volume) {
		users = []api.Ref{volume.Claim}
		p.Others = []string{claimKey(volume.Claim)}
		p.grow(volume) // its claim says how that stands
	}
	p.say(p.key, stateOf(volume), cmp.Or(reason, p.foreign[volumeTopic(SourceOf(volume).ID())]), users...)
}

func stateOf(volume *model.Volume) api.State {
	switch {
	case !volume.Deleted.IsZero():
		return api.StateDeleting
	case volume.Provision != nil:
		return api.StateWaiting
	case bound(volume):
		return api.StateBound
	case volume.Retained:
		return api.StateRetained
	default:
		return api.StateAvailable
	}
}

// removeVolume drops the object and leaves the data. A node then lists any that its pool has.
func (p *planner) removeVolume(volume *model.Volume) {
	writes := Writes{p.key: nil}
	if volume.InPool() {
		p.askToList(writes, volume.Node)
	}
	p.write("remove", writes)
}

// create repeats the one request until the driver answers it, since nothing
// else can learn the handle of a volume that it may have made.
func (p *planner) create(volume *model.Volume) string {
	driver, secret := volume.Spec.CSI.Driver, volume.Spec.CSI.Secrets.Provision
	if reason := cmp.Or(p.cannotCall(driver, volume.Node), p.missingSecret(secret)); reason != "" {
		return reason
	}
	p.do(Step{
		Kind: Create, Name: createStep, Reads: []string{p.key},
		Locks: []string{layout.VolumeID(driver, volume.Name)}, // an earlier controller of this process may have a call in flight
		Call:  &Call{Lane: mainLane(driver), Driver: driver, Node: volume.Node, Secret: secret, Volume: volume, Cluster: p.cluster()},
	})
	return ""
}

// destroy deletes a volume's data once no assignment, attachment or other volume
// object refers to it.
func (p *planner) destroy(volume *model.Volume) string {
	source := SourceOf(volume)
	topic := volumeTopic(source.ID())
	p.await(topic)
	assignments, attachments := p.assignments.linkedTo(topic), p.attachments.linkedTo(topic)
	others := slices.DeleteFunc(p.volumes.linkedTo(topic), func(other *model.Volume) bool { return other.Destroy })
	switch {
	case p.paused() != "":
		return p.paused()
	case len(assignments) > 0:
		return "it is still used by " + assignments[0].Workload.String()
	case len(attachments) > 0:
		return "it is still attached to node " + attachments[0].Node
	case len(others) > 0:
		return fmt.Sprintf("volume %s is the same volume under another name; delete that first", others[0].Name)
	}
	if reason := cmp.Or(p.cannotCall(source.Driver, volume.Node), p.missingSecret(source.Secrets.Provision)); reason != "" {
		return reason
	}
	p.do(Step{
		Kind: Destroy, Name: destroyStep, Writes: Writes{p.key: nil}, Locks: []string{source.ID()},
		Call: &Call{
			Lane: mainLane(source.Driver), Driver: source.Driver, Node: volume.Node, Secret: source.Secrets.Provision, Source: &source,
			Volume: volume, Cluster: p.cluster(), Trash: p.trashes(volume), Claim: p.claimOf(volume),
		},
	})
	return ""
}

// mayBeGone reports whether the node or the driver that has a volume is out of reach.
func (p *planner) mayBeGone(volume *model.Volume) bool {
	if volume.Node == "" {
		return p.drivers[SourceOf(volume).Driver] == nil
	}
	return p.silent(volume.Node)
}

func forgetHint(name, namespace string) string {
	return "; if that is gone for good, run " + model.VolumeCommand("forget", name, namespace)
}
