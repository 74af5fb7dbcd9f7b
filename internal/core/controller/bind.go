package controller

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// bind gives a claim the volume that it names, had before or was reserved; or
// else the smallest that is free; or else a new one.
func (v *view) bind(d *decision, claim *model.Claim) string {
	var node *model.Node
	if users := among(v, v.workloads, model.Key(claim.Ref(api.KindClaim))); len(users) > 0 {
		node = v.nodeNamed(users[0].Spec.Node)
	}
	if volume := v.meantFor(claim); volume != nil {
		return v.bindExisting(d, claim, volume, node)
	}
	name, class := v.classOf(claim)
	unlisted := v.unlisted(cmp.Or(node, v.nodeNamed(claim.Node)))
	switch {
	case claim.Spec.Volume != "":
		return fmt.Sprintf("volume %s does not exist; apply it", claim.Spec.Volume)
	case unlisted != "":
		return unlisted
	case class != nil && class.Spec.WaitForWorkload && node == nil:
		return model.NoConsumer
	}
	provisions := name != "" && len(claim.Spec.Selector) == 0 && (class == nil || class.Spec.Driver != "")
	// A bare name asks for a volume of its own, not for whichever is free.
	if volume := v.smallestFree(claim, name, node); volume != nil && (claim.Spec.Size > 0 || !provisions) {
		s := v.binding(claim, volume)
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
	volume, reason := v.newVolume(d, model.VolumeName(v.cluster, claim.Meta), claim, class, node)
	switch {
	case volume == nil:
	case v.volumes[volumeKey(volume.Name)] != nil:
		reason = fmt.Sprintf("its volume %s is being destroyed or belongs to another claim; delete the claim and apply it again", volume.Name)
	default:
		d.do(v.binding(claim, volume))
	}
	return reason
}

// meantFor returns the volume that a claim names, or else the latest that was
// retained from, or reserved for, a claim of its name.
func (v *view) meantFor(claim *model.Claim) *model.Volume {
	if claim.Spec.Volume != "" {
		return v.volumes[volumeKey(claim.Spec.Volume)]
	}
	ref := claim.Ref(api.KindClaim)
	kept := among(v, v.volumes, keptForTopic(ref))
	if old := v.volumes[volumeKey(model.Format1VolumeName(v.cluster, ref))]; old != nil && old.Unrecorded && old.Claim.Name == "" && len(kept) == 0 {
		kept = append(kept, old)
	}
	kept = slices.DeleteFunc(kept, func(volume *model.Volume) bool { return volume.Destroy })
	if len(kept) == 0 {
		return nil
	}
	slices.SortStableFunc(kept, func(a, b *model.Volume) int { return b.Created.Compare(a.Created) })
	return kept[max(0, slices.IndexFunc(kept, func(volume *model.Volume) bool { return misfit(claim, volume) == "" }))]
}

// unlisted says why a claim may have data that the store does not show yet. The
// data of a built-in volume is on the claim's node, and the record of a CSI
// volume on the controller's.
func (v *view) unlisted(node *model.Node) string {
	for _, each := range []*model.Node{node, v.nodeNamed(v.node)} {
		if each != nil && each.Unlisted > 0 && !each.Off() {
			return fmt.Sprintf("node %s has not yet listed the data that it has; if that lasts, belay get nodes on that node says why", each.Name)
		}
	}
	return v.paused()
}

func (v *view) bindExisting(d *decision, claim *model.Claim, volume *model.Volume, node *model.Node) string {
	name, class := v.classOf(claim)
	if volume.Unrecorded && volume.InPool() && claim.Spec.Class == nil {
		name, class = v.classNamed(volume.Spec.CSI.Driver)
	}
	switch {
	case volume.Unrecorded && class == nil:
		return fmt.Sprintf("class %s does not exist; apply it, so that the claim can have its retained volume %s", name, volume.Name)
	case volume.Unrecorded && volume.Deleted.IsZero():
		return v.adopt(d, claim, class, volume, node)
	case volume.Provision != nil && class != nil:
		// Only the very same request can take over one whose outcome is unknown.
		again, _ := v.newVolume(d, volume.Name, claim, class, node)
		if again == nil || !sameRequest(again, volume) {
			return fmt.Sprintf("an earlier claim of this name may have made volume %s with other settings; run belay delete volume %[1]s to give that up", volume.Name)
		}
	}
	reason := misfit(claim, volume)
	if reason == "" {
		d.do(v.binding(claim, volume))
	}
	return reason
}

// adopt binds a volume that was found without its record. Its driver is asked
// for it by name, and refuses if it is not what the claim and its class describe.
func (v *view) adopt(d *decision, claim *model.Claim, class *api.Class, found *model.Volume, node *model.Node) string {
	if class.Spec.Driver != found.Spec.CSI.Driver {
		return retainedMisfit(found, fmt.Sprintf("is of driver %s, which class %s is not", found.Spec.CSI.Driver, class.Name))
	}
	volume, reason := v.newVolume(d, found.Name, claim, class, cmp.Or(v.nodeNamed(found.Node), node))
	if volume != nil {
		volume.Spec.Reclaim = api.Retain
		d.do(v.binding(claim, volume))
	}
	return reason
}

func sameRequest(a, b *model.Volume) bool {
	return bytes.Equal(model.Encode(a.Spec), model.Encode(b.Spec)) && bytes.Equal(model.Encode(a.Provision), model.Encode(b.Provision))
}

func (v *view) binding(claim *model.Claim, volume *model.Volume) step {
	ref := claim.Ref(api.KindClaim)
	nextClaim, nextVolume := *claim, *volume
	nextClaim.Volume, nextVolume.Claim, nextVolume.Retained, nextVolume.TooSmall = volume.Name, ref, false, false
	if volume.Retained && !claim.Deleted.IsZero() {
		nextVolume.Spec.Reclaim = api.Retain // the deletion was not said of this volume
	}
	put := writes{model.Key(ref): model.Encode(nextClaim), volumeKey(volume.Name): model.Encode(nextVolume)}
	if volume.Retained && volume.Claim != ref {
		v.relist(put, cmp.Or(volume.Node, v.node)) // its record names the earlier claim
	}
	return step{name: "bind", put: put}
}

// relist adds the write that has a node compare its data and records with the store.
func (v *view) relist(put writes, name string) {
	if node := v.nodeNamed(name); node != nil {
		next := *node
		next.Unlisted++
		put[model.NodeKey(name)] = model.Encode(next)
	}
}

// classOf returns the name of a claim's class, and the class if it exists.
func (v *view) classOf(claim *model.Claim) (string, *api.Class) {
	if claim.Spec.Class != nil {
		return v.classNamed(*claim.Spec.Class)
	}
	if defaults := among(v, v.classes, defaultTopic); len(defaults) > 0 {
		return defaults[0].Name, defaults[0]
	}
	return v.classNamed(api.ClassDir)
}

func (v *view) classNamed(name string) (string, *api.Class) {
	if i := slices.IndexFunc(builtin.Classes, func(c api.Class) bool { return c.Name == name }); i >= 0 {
		return name, &builtin.Classes[i]
	}
	return name, v.classes[model.Key(api.Ref{Kind: api.KindClass, Name: name})]
}

func retainedMisfit(volume *model.Volume, problem string) string {
	return fmt.Sprintf("its retained volume %s %s; delete the claim and make it to match, or run %s to give up the data",
		volume.Name, problem, model.VolumeCommand("destroy", volume.Name, volume.Claim.Namespace))
}

func (v *view) smallestFree(claim *model.Claim, class string, node *model.Node) *model.Volume {
	var best *model.Volume
	for _, volume := range among(v, v.volumes, availableTopic) {
		if had := v.formerClaim(volume); had == claim.Ref(api.KindClaim) && misfit(claim, volume) == "" {
			return volume
		} else if had.Name != "" {
			continue
		}
		ofClass := volume.Spec.Class == class || volume.Spec.Class == "" && claim.Spec.Class == nil
		selected := !slices.ContainsFunc(claim.Spec.Selector, func(r api.Requirement) bool { return !meets(r, volume.Labels) })
		if ofClass && selected && misfit(claim, volume) == "" && (node == nil || Unreachable(volume, node) == "") &&
			(best == nil || volume.Spec.Size < best.Spec.Size) {
			best = volume
		}
	}
	return best
}

// formerClaim returns the claim that a free volume is still set up for, as it
// is after the loss of a store. No other claim may be handed that data by chance.
func (v *view) formerClaim(volume *model.Volume) api.Ref {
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
func misfit(claim *model.Claim, volume *model.Volume) string {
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
		return retainedMisfit(volume, problem)
	}
	return fmt.Sprintf("volume %s %s; make the claim match it", volume.Name, problem)
}
