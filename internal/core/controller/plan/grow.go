package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/model"
)

// growth is the difference between what a claim asks for and what its volume has,
// and what to do about it.
type growth struct {
	api.Growth
	// step names the driver's call, and is empty while that cannot be made.
	step string
	// first is set until the call has failed. New workloads wait that long, so that
	// they find the new size, and so that a driver which grows only idle volumes can.
	first bool
}

// growthOf returns nil if the volume has nothing to grow by.
func (p *planner) growthOf(claim *model.Claim, volume *model.Volume) *growth {
	if !claim.Exceeds(volume) || !claim.Deleted.IsZero() || !volume.Deleted.IsZero() || volume.Provision != nil {
		return nil
	}
	if !p.cluster().Allows(model.GrownVolumes) {
		p.await(model.ClusterKey)
		return nil
	}
	source := SourceOf(volume)
	p.await(volumeTopic(source.ID()))
	g := &growth{Growth: api.Growth{State: api.GrowthRunning, Size: claim.Size()}}
	g.Reason = cmp.Or(p.paused(), p.cannotCall(source.Driver, volume.Node))
	if g.Reason != "" {
		return g
	}
	user, staying := p.userOf(source.ID())
	blocked := api.GrowthRunning
	if staying {
		blocked = api.GrowthDeferred
	}
	switch info := p.drivers[source.Driver]; {
	case !p.expands(source.Driver):
		g.State, g.Reason = api.GrowthFailed, fmt.Sprintf("driver %s cannot grow a volume; make a larger one, and copy the data to it", source.Driver)
	case info.ExpandsOffline && user != "":
		g.State, g.Reason = blocked, fmt.Sprintf("driver %s grows only a volume that is not in use; it grows once %s has released it", source.Driver, user)
	default:
		g.Reason = p.missingSecret(p.secretsForGrowth(claim, volume).Expand)
	}
	if g.Reason != "" {
		return g
	}

	// Another size, or a volume that has been released, is a call that has not failed yet.
	g.step = "expand to " + strconv.FormatInt(g.Size, 10)
	if user != "" {
		g.step += " in use"
	}
	switch failure := p.failure(volumeKey(volume.Name), g.step); {
	case failure == nil:
		g.first = !claim.IsRefused()
	case failure.Cause == InUse && user != "":
		g.State, g.Reason = blocked, fmt.Sprintf("%s; it grows once %s has released it", failure.Message, user)
	case failure.Cause == Declined || failure.Cause == NotFound || failure.Cause == Unimplemented:
		g.State, g.Reason = api.GrowthFailed, failure.Message
	default:
		g.Reason = failure.Message
	}
	return g
}

// grow brings a bound volume up to the size that its claim asks for.
func (p *planner) grow(volume *model.Volume) {
	at := claimKey(volume.Claim)
	claim := p.claims.get(at)
	if claim == nil || claim.Volume != volume.Name {
		return
	}
	g := p.growthOf(claim, volume)
	if g == nil {
		return
	}
	p.Others = append(p.Others, p.users(at)...)
	switch {
	case g.State == api.GrowthFailed && !claim.IsRefused():
		p.write("refuse", Writes{at: model.Encode(claim.WithRefusal(volume, g.Reason))})
	case g.step != "":
		next, csi := *volume, *volume.Spec.CSI
		csi.Secrets = p.secretsForGrowth(claim, volume)
		next.Spec.CSI = &csi
		source := SourceOf(&next)
		source.Access = accessOf(claim.Spec.AccessModes)
		p.do(Step{
			Kind: Expand, Name: g.step, Reads: []string{p.key}, Locks: []string{source.ID()},
			Call: &Call{
				Lane: mainLane(csi.Driver), Driver: csi.Driver, Node: volume.Node, Secret: csi.Secrets.Expand,
				Volume: &next, Cluster: p.cluster(), Source: &source, Size: g.Size, KeepTrash: claim.IsRefused(),
			},
		})
	}
}

// expands reports whether a driver can grow a volume, at its controller or on its nodes.
func (p *planner) expands(driver string) bool {
	if info := p.drivers[driver]; info != nil && (info.Expands || info.ExpandsOnNode) {
		return true
	}
	return slices.ContainsFunc(p.nodes.sortedKeys(), func(key string) bool { return p.nodes.get(key).Drivers[driver].ExpandsOnNode })
}

// mayGrow reports whether a retained volume can be grown for a claim that asks for more.
func (p *planner) mayGrow(volume *model.Volume) bool {
	if !volume.Retained || volume.Provision != nil || volume.Spec.CSI == nil || !p.cluster().Allows(model.GrownVolumes) {
		return false
	}
	_, class := p.classNamed(volume.Spec.Class)
	// A driver that is not connected may well be able to, so that is no cause for a refusal.
	driver := volume.Spec.CSI.Driver
	return (class == nil || !class.Spec.NoExpansion) && (p.drivers[driver] == nil || p.expands(driver))
}

// misfitUngrown is misfit for the volume that is meant for a claim, which need not have
// the claim's size if it can be grown.
func (p *planner) misfitUngrown(claim *model.Claim, volume *model.Volume) string {
	anySize := *claim
	anySize.Spec.Size = 0
	if p.mayGrow(volume) {
		return misfit(&anySize, volume)
	}
	reason := misfit(claim, volume)
	_, class := p.classNamed(volume.Spec.Class)
	if reason == "" || !volume.Retained || class == nil || !class.Spec.NoExpansion || misfit(&anySize, volume) != "" {
		return reason
	}
	has, asked := bytesize.Apart(volume.Spec.Size, claim.Spec.Size)
	return fmt.Sprintf("its retained volume %s has %s, less than the %s asked for, and class %s has allowVolumeExpansion: false; apply the class with true, or ask for %[2]s",
		volume.Name, has, asked, class.Name)
}

// userOf names a workload or node that has the volume, if any does, and reports whether
// that has yet to be asked to release it.
func (p *planner) userOf(id string) (user string, staying bool) {
	if attachments := p.attachments.linkedTo(volumeTopic(id)); len(attachments) > 0 {
		user = "node " + attachments[0].Node
	}
	for _, a := range p.assignments.linkedTo(volumeTopic(id)) {
		switch {
		case a.Released || p.fencedSince(a.Node, a.Term):
		case a.Release:
			user = a.Workload.String()
		default:
			return a.Workload.String(), true
		}
	}
	return user, false
}

// secretsForGrowth returns a volume's secrets. Those for growing come from its class if
// the volume names none, as one that was made in format 1 does not.
func (p *planner) secretsForGrowth(claim *model.Claim, volume *model.Volume) api.StepSecrets {
	secrets := volume.Spec.CSI.Secrets
	if _, class := p.classNamed(volume.Spec.Class); class != nil && class.Spec.Driver == volume.Spec.CSI.Driver {
		ofClass := expandSecrets(class.Spec.Secrets, volume.Name, claim)
		secrets.Expand, secrets.NodeExpand = cmp.Or(secrets.Expand, ofClass.Expand), cmp.Or(secrets.NodeExpand, ofClass.NodeExpand)
	}
	return secrets
}

// withSize returns a use with the size that its node is to grow the volume to.
func (p *planner) withSize(use model.Use) model.Use {
	use.Size = 0
	if volume := p.volumes.get(volumeKey(use.Source.Name)); volume != nil && volume.NodeSizeFor(use.Source) > 0 {
		use.Size, use.Source.Secrets.NodeExpand = volume.NodeSize(), volume.Spec.CSI.Secrets.NodeExpand
	}
	return use
}

// nodeSecrets lists the secrets that a use's node reads.
func nodeSecrets(use model.Use) []api.Ref {
	secrets := use.Source.Secrets
	if use.Size == 0 {
		return []api.Ref{secrets.Stage, secrets.Publish}
	}
	return []api.Ref{secrets.Stage, secrets.Publish, secrets.NodeExpand}
}

// askedAgain forgets why a claim's volume did not grow, if the claim has a request
// that is not yet answered. It returns the volume's key in that case.
func (v *View) askedAgain(key string) []string {
	claim := v.claims.get(key)
	if claim == nil || claim.Refused != nil {
		return nil
	}
	volume := v.boundTo(claim)
	if volume == nil || volume.Provision != nil || !claim.Exceeds(volume) {
		return nil
	}
	delete(v.failures, volumeKey(volume.Name))
	return []string{volumeKey(volume.Name)}
}

func growingTo(size int64) string { return "its volume is growing to " + bytesize.Format(size) }
