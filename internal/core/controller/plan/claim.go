package plan

import (
	"cmp"
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/model"
)

// planClaim finds a claim its volume, and lets go of that once the claim is
// deleted and no workload names it.
func (p *planner) planClaim(claim *model.Claim) {
	var users []api.Ref
	for _, w := range p.workloads.linkedTo(p.key) {
		users = append(users, w.Ref(api.KindWorkload))
	}
	volume, deleted := p.boundTo(claim), !claim.Deleted.IsZero()
	state, reason := api.StateWaiting, ""
	var growing *growth
	switch {
	case lacksProtection(claim, volume):
		p.protect(volume)
	case deleted && len(users) == 0:
		reason = p.removeClaim(claim, volume)
	case volume == nil && p.renamedFrom(claim.Volume, claim.Ref(api.KindClaim)):
		reason = p.refuse(fmt.Sprintf("its volume %s went to %s after the store's backup was made; "+
			"delete this claim and its workloads, and apply the newer manifests", claim.Volume, p.volumes.get(volumeKey(claim.Volume)).Claim))
	case volume == nil && claim.Volume != "":
		reason = p.refuse(fmt.Sprintf("its volume %s is gone; delete the claim", claim.Volume))
	case volume == nil:
		reason = p.planUnbound(claim)
	case volume.Provision != nil || volume.Destroy:
		reason = p.volumeReason(volume)
	case volume.TooSmall:
		has, asked := bytesize.Apart(volume.Spec.Size, claim.Spec.Size)
		reason = p.refuse(fmt.Sprintf("driver %s made volume %s with %s, less than the %s asked for; delete the claim, and ask for less or for another class",
			volume.Spec.CSI.Driver, volume.Name, has, asked))
	default:
		state, growing = api.StateBound, p.growthOf(claim, volume)
	}
	p.claimReason = cmp.Or(p.firstError(p.Steps), reason)
	if p.claimReason != p.claimReasons[p.key] {
		p.Others = p.users(p.key)
	}
	switch {
	case deleted && len(users) > 0:
		p.say(p.key, api.StateDeleting, "it is still used by "+model.Enumerate(users)+"; it goes when they do, unless you apply it again", users...)
	case deleted:
		p.say(p.key, api.StateDeleting, p.claimReason)
	default:
		p.say(p.key, state, p.claimReason, users...)
	}
	if growing != nil {
		p.Notes[0].Growth = &growing.Growth
	}
}

// planUnbound binds a claim, unless the volume that is meant for it is in the way.
func (p *planner) planUnbound(claim *model.Claim) string {
	volume := p.meantFor(claim)
	if volume == nil {
		return p.bind(claim)
	}
	// A volume that its driver declined to make is about to go. The claim then asks afresh.
	at := volumeKey(volume.Name)
	if failure := p.failure(at, createStep); volume.Provision != nil && volume.Retained && failure != nil && failure.Cause == Declined {
		p.await(at)
		return ""
	}
	reason := p.bind(claim)
	if volume.Deleted.IsZero() && !bound(volume) && reason == p.misfitUngrown(claim, volume) {
		return p.refuse(reason)
	}
	return reason
}

// removeClaim retains or reclaims a deleted claim's volume, and removes the claim.
func (p *planner) removeClaim(claim *model.Claim, volume *model.Volume) string {
	if volume == nil {
		p.write("remove", Writes{p.key: nil})
		return ""
	}
	at, next := volumeKey(volume.Name), *volume
	next.Destroy = volume.Destroy || volume.Spec.Reclaim == api.Delete && !volume.Guard.Protected
	if next.Destroy && next.Deleted.IsZero() {
		next.Deleted = claim.Deleted
	}
	// If the driver keeps failing to make the volume, remove the claim and keep the
	// volume's object, so that the claim can be made again with other settings.
	failing := volume.Provision != nil && p.failure(at, createStep) != nil
	switch {
	case failing || !next.Destroy && (volume.Provision == nil || !volume.Deleted.IsZero()):
		next.Retained = true
		p.write("remove", Writes{p.key: nil, at: model.Encode(next)})
	case next.Destroy && !volume.Destroy:
		p.write("reclaim", Writes{at: model.Encode(next)}, p.key)
	default:
		reason := cmp.Or(p.volumeReason(volume), "waiting for its driver")
		if !volume.Destroy && p.mayBeGone(volume) {
			reason += forgetHint(claim.Name, claim.Namespace)
		}
		return explain(volume.Ref(api.KindVolume).String(), reason)
	}
	return ""
}

// volumeReason is what a volume's own plan says that it waits for.
func (p *planner) volumeReason(volume *model.Volume) string {
	note := p.Plan(volumeKey(volume.Name), p.Facts).Notes[0]
	p.refused = note.Refused
	return note.Reason
}

// bound reports whether a claim has the volume now.
func bound(volume *model.Volume) bool { return volume.Claim.Name != "" && !volume.Retained }

// renamedFrom reports whether a volume that a claim had now has a later name, which only a
// restored store can have missed.
func (v *View) renamedFrom(name string, claim api.Ref) bool {
	volume := v.volumes.get(volumeKey(name))
	return volume != nil && volume.Renamed > 0 && claim.Name != "" && volume.Claim.Name != "" && volume.Claim != claim
}

func (v *View) boundTo(claim *model.Claim) *model.Volume {
	if volume := v.volumes.get(volumeKey(claim.Volume)); volume != nil && bound(volume) && volume.Claim == claim.Ref(api.KindClaim) {
		return volume
	}
	return nil
}
