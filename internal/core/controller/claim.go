package controller

import (
	"cmp"
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// bound reports whether a claim has the volume now.
func bound(volume *model.Volume) bool { return volume.Claim.Name != "" && !volume.Retained }

func (v *view) boundTo(claim *model.Claim) *model.Volume {
	if volume := v.volumes[volumeKey(claim.Volume)]; volume != nil && bound(volume) && volume.Claim == claim.Ref(api.KindClaim) {
		return volume
	}
	return nil
}

// planClaim finds a claim its volume, and lets go of that once the claim is
// deleted and no workload names it.
func (v *view) planClaim(key string) decision {
	var d decision
	claim := v.claims[key]
	var users []api.Ref
	for _, w := range among(v, v.workloads, key) {
		users = append(users, w.Ref(api.KindWorkload))
	}
	volume := v.boundTo(claim)
	now, reason := api.StateWaiting, ""
	switch {
	case !claim.Deleted.IsZero() && len(users) == 0:
		reason = v.letGo(&d, claim, volume)
	case volume == nil && claim.Volume != "":
		reason = fmt.Sprintf("its volume %s is gone; delete the claim", claim.Volume)
	case volume == nil:
		reason = v.bind(&d, claim)
	case volume.Provision != nil || volume.Destroy:
		reason = v.planVolume(volumeKey(volume.Name)).notes[0].Reason
	case volume.TooSmall:
		reason = fmt.Sprintf("driver %s made volume %s with %d bytes, less than the %d asked for; delete the claim, and ask for less or for another class",
			volume.Spec.CSI.Driver, volume.Name, volume.Spec.Size, claim.Spec.Size)
	default:
		now = api.StateBound
	}
	reason = cmp.Or(v.failed(key, d.steps...), reason)
	if v.reasons[key] != reason {
		v.reasons[key], d.wake = reason, v.users(key)
	}
	if reason == "" {
		delete(v.reasons, key)
	}
	if !claim.Deleted.IsZero() {
		if now = api.StateDeleting; len(users) > 0 {
			reason = "it is still used by " + model.Enumerate(users) + "; it goes when they do, unless you apply it again"
		}
	}
	d.say(key, now, reason, users...)
	return d
}

// letGo retains or reclaims a deleted claim's volume, and removes the claim.
func (v *view) letGo(d *decision, claim *model.Claim, volume *model.Volume) string {
	key := model.Key(claim.Ref(api.KindClaim))
	if volume == nil {
		d.write("remove", writes{key: nil})
		return ""
	}
	at, next := volumeKey(volume.Name), *volume
	if next.Destroy = volume.Destroy || volume.Spec.Reclaim == api.Delete; next.Destroy && next.Deleted.IsZero() {
		next.Deleted = claim.Deleted
	}
	// A volume that its driver fails to make is left to settle by itself, so that
	// the claim can be corrected.
	failing := volume.Provision != nil && v.failure(at, stepCreate) != nil
	switch {
	case failing || !next.Destroy && (volume.Provision == nil || !volume.Deleted.IsZero()):
		next.Retained = true
		d.write("remove", writes{key: nil, at: model.Encode(next)})
	case next.Destroy && !volume.Destroy:
		d.write("reclaim", writes{at: model.Encode(next)}, key)
	default:
		reason := cmp.Or(v.planVolume(at).notes[0].Reason, "waiting for its driver")
		if !volume.Destroy && v.mayBeGone(volume) {
			reason += "; if that is gone for good, run " + model.VolumeCommand("forget", claim.Name, claim.Namespace)
		}
		return explain(volume.Ref(api.KindVolume).String(), reason)
	}
	return ""
}
