package attach

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/state"
	"github.com/belay-storage/belay/internal/status"
)

// bound reports whether a claim has the volume now.
func bound(volume *state.Volume) bool { return volume.Claim.Name != "" && !volume.Retained }

func (v *view) boundTo(claim *state.Claim) *state.Volume {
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
			reason = "it is still used by " + state.Enumerate(users)
		}
	}
	d.say(key, now, reason, users...)
	return d
}

// letGo retains or reclaims a deleted claim's volume, and removes the claim.
func (v *view) letGo(d *decision, claim *state.Claim, volume *state.Volume) string {
	key := state.Key(claim.Ref(api.KindClaim))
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
	case failing || volume.Provision == nil && !next.Destroy:
		next.Retained = true
		d.write("remove", writes{key: nil, at: state.Encode(next)})
	case next.Destroy && !volume.Destroy:
		d.write("reclaim", writes{at: state.Encode(next)}, key)
	default:
		return explain(volume.Ref(api.KindVolume).String(), cmp.Or(v.planVolume(at).notes[0].Reason, "waiting for its driver"))
	}
	return ""
}

// bind gives a claim the volume that it names, had before or was reserved; or
// else the smallest that is free; or else a new one.
func (v *view) bind(d *decision, claim *state.Claim) string {
	ref := claim.Ref(api.KindClaim)
	var node *state.Node
	if users := among(v, v.workloads, state.Key(ref)); len(users) > 0 {
		node = v.nodeNamed(users[0].Spec.Node)
	}
	var volume *state.Volume
	if kept := among(v, v.volumes, keptForTopic(ref)); claim.Spec.Volume != "" {
		if volume = v.volumes[volumeKey(claim.Spec.Volume)]; volume == nil {
			return fmt.Sprintf("volume %s does not exist; apply it", claim.Spec.Volume)
		}
	} else if len(kept) > 0 {
		volume = kept[max(0, slices.IndexFunc(kept, func(k *state.Volume) bool { return misfit(claim, k) == "" }))]
	}
	name, class := v.classOf(claim)
	if volume != nil {
		if volume.Provision != nil && class != nil {
			// Only the very same request can take over one whose outcome is unknown.
			if again, _ := v.newVolume(d, claim, class, node); again == nil || !sameRequest(again, volume) {
				return fmt.Sprintf("an earlier claim of this name may have made volume %s with other settings; run belay delete volume %[1]s to give that up", volume.Name)
			}
		}
		reason := misfit(claim, volume)
		if reason == "" {
			d.do(binding(claim, volume))
		}
		return reason
	}
	if class != nil && class.Spec.WaitForWorkload && node == nil {
		return status.NoConsumer
	}
	provisions := name != "" && len(claim.Spec.Selector) == 0 && (class == nil || class.Spec.Driver != "")
	// A bare name asks for a volume of its own, not for whichever is free.
	if volume = v.smallestFree(claim, name, node); volume != nil && (claim.Spec.Size > 0 || !provisions) {
		s := binding(claim, volume)
		s.locks = []string{availableTopic}
		d.do(s)
		return ""
	}
	switch {
	case !provisions:
		return "no available volume has its class, size, access modes and labels; apply one"
	case class == nil:
		return fmt.Sprintf("class %s does not exist, and no available volume of that class fits; apply either", name)
	}
	volume, reason := v.newVolume(d, claim, class, node)
	switch {
	case volume == nil:
	case v.volumes[volumeKey(volume.Name)] != nil:
		reason = fmt.Sprintf("its volume %s now belongs to %s; use another name", volume.Name, v.volumes[volumeKey(volume.Name)].Claim)
	default:
		d.do(binding(claim, volume))
	}
	return reason
}

func sameRequest(a, b *state.Volume) bool {
	return bytes.Equal(state.Encode(a.Spec), state.Encode(b.Spec)) && bytes.Equal(state.Encode(a.Provision), state.Encode(b.Provision))
}

func binding(claim *state.Claim, volume *state.Volume) step {
	nextClaim, nextVolume := *claim, *volume
	nextClaim.Volume, nextVolume.Claim, nextVolume.Retained = volume.Name, claim.Ref(api.KindClaim), false
	return step{name: "bind", put: writes{
		state.Key(nextVolume.Claim): state.Encode(nextClaim),
		volumeKey(volume.Name):      state.Encode(nextVolume),
	}}
}

// classOf returns the name of a claim's class, and the class if it exists.
func (v *view) classOf(claim *state.Claim) (string, *api.Class) {
	name := api.ClassDir
	if claim.Spec.Class != nil {
		name = *claim.Spec.Class
	} else if defaults := among(v, v.classes, defaultTopic); len(defaults) > 0 {
		name = defaults[0].Name
	}
	if i := slices.IndexFunc(state.BuiltInClasses, func(c api.Class) bool { return c.Name == name }); i >= 0 {
		return name, &state.BuiltInClasses[i]
	}
	return name, v.classes[state.Key(api.Ref{Kind: api.KindClass, Name: name})]
}

func (v *view) smallestFree(claim *state.Claim, class string, node *state.Node) *state.Volume {
	var best *state.Volume
	for _, volume := range among(v, v.volumes, availableTopic) {
		if had := v.formerClaim(volume); had == claim.Ref(api.KindClaim) && misfit(claim, volume) == "" {
			return volume
		} else if had.Name != "" {
			continue
		}
		ofClass := volume.Spec.Class == class || volume.Spec.Class == "" && claim.Spec.Class == nil
		selected := !slices.ContainsFunc(claim.Spec.Selector, func(r api.Requirement) bool { return !meets(r, volume.Labels) })
		if ofClass && selected && misfit(claim, volume) == "" && (node == nil || unreachable(volume, node) == "") &&
			(best == nil || volume.Spec.Size < best.Spec.Size) {
			best = volume
		}
	}
	return best
}

// formerClaim returns the claim that a free volume is still set up for, as it
// is after the loss of a store. No other claim may be handed that data by chance.
func (v *view) formerClaim(volume *state.Volume) api.Ref {
	here := *volume
	here.Node = cmp.Or(volume.Node, v.node)
	id := sourceOf(&here).ID()
	if attachments := among(v, v.attachments, volumeTopic(id)); len(attachments) > 0 && attachments[0].Source.Name == volume.Name {
		return attachments[0].Source.Claim
	}
	if v.recordedSource != nil && v.recordedSource(id).Name == volume.Name {
		return v.recordedSource(id).Claim
	}
	return api.Ref{}
}

// misfit says why a claim cannot have a volume, if it cannot.
func misfit(claim *state.Claim, volume *state.Volume) string {
	want, have := claim.Spec, volume.Spec
	lacks := func(mode api.AccessMode) bool {
		return !slices.Contains(have.AccessModes, mode) && (mode != api.ReadWriteOncePod || !slices.Contains(have.AccessModes, api.ReadWriteOnce))
	}
	var problem string
	switch {
	case !volume.Deleted.IsZero():
		return fmt.Sprintf("volume %s is being deleted", volume.Name)
	case bound(volume):
		return fmt.Sprintf("volume %s belongs to %s", volume.Name, volume.Claim)
	case have.ReservedFor.Name != "" && claimKey(have.ReservedFor) != claimKey(claim.Ref(api.KindClaim)):
		return fmt.Sprintf("volume %s is reserved for claim %s/%s", volume.Name, have.ReservedFor.Namespace, have.ReservedFor.Name)
	case want.Class != nil && *want.Class != have.Class:
		problem = fmt.Sprintf("has class %q, not %q", have.Class, *want.Class)
	case want.Size > have.Size && have.Size > 0 && sourceOf(volume).Driver != api.ClassDir:
		problem = fmt.Sprintf("has %d bytes, less than the %d asked for", have.Size, want.Size)
	case want.Block != have.Block:
		problem = "has the other volumeMode"
	case slices.ContainsFunc(want.AccessModes, lacks):
		problem = fmt.Sprintf("has the access modes %v, not %v", have.AccessModes, want.AccessModes)
	default:
		return ""
	}
	if volume.Retained {
		return fmt.Sprintf("its retained volume %s %s; delete the claim and make it to match, or run belay volume destroy %[1]s to give up the data", volume.Name, problem)
	}
	return fmt.Sprintf("volume %s %s; make the claim match it", volume.Name, problem)
}
