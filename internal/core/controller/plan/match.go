package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/model"
)

// meantFor returns the volume that a claim names, or else the latest that was
// retained from, or reserved for, a claim of its name.
func (p *planner) meantFor(claim *model.Claim) *model.Volume {
	if claim.Spec.Volume != "" {
		return p.volumes.get(volumeKey(claim.Spec.Volume))
	}
	ref := claim.Ref(api.KindClaim)
	kept := p.volumes.linkedTo(keptForTopic(ref))
	// A volume with no record is known by its name alone. It is of format 1, or was
	// being made for this very claim when the store was restored.
	for _, name := range []string{model.VolumeName(p.config.Cluster, claim.Meta), model.Format1VolumeName(p.config.Cluster, ref)} {
		if found := p.volumes.get(volumeKey(name)); found != nil && found.Unrecorded && found.Claim.Name == "" && len(kept) == 0 {
			kept = append(kept, found)
		}
	}
	kept = slices.DeleteFunc(kept, func(volume *model.Volume) bool { return volume.Destroy })
	if len(kept) == 0 {
		return nil
	}
	slices.SortStableFunc(kept, func(a, b *model.Volume) int { return b.Created.Compare(a.Created) })
	if i := slices.IndexFunc(kept, func(volume *model.Volume) bool { return misfit(claim, volume) == "" }); i >= 0 {
		return kept[i]
	}
	return kept[0] // the claim is told why it does not fit, and is not given an empty volume instead
}

// smallestFree returns the free volume that the claim had before, or else the smallest that suits it.
func (p *planner) smallestFree(claim *model.Claim, class string, node *model.Node) *model.Volume {
	var best *model.Volume
	for _, volume := range p.volumes.linkedTo(availableTopic) {
		former := p.formerClaim(volume)
		ofClass := volume.Spec.Class == class || volume.Spec.Class == "" && claim.Spec.Class == nil
		selected := !slices.ContainsFunc(claim.Spec.Selector, func(r api.Requirement) bool { return !meets(r, volume.Labels) })
		switch {
		case former == claim.Ref(api.KindClaim) && misfit(claim, volume) == "":
			return volume
		case former.Name != "" || !ofClass || !selected || misfit(claim, volume) != "":
		case node != nil && Unreachable(volume, node) != "":
		case best == nil || volume.Spec.Size < best.Spec.Size:
			best = volume
		}
	}
	return best
}

// formerClaim returns the claim that a free volume is still set up for, as it
// is after the loss of a store. No other claim may be handed that data by chance.
func (p *planner) formerClaim(volume *model.Volume) api.Ref {
	id := p.idHere(volume)
	if attachments := p.attachments.linkedTo(volumeTopic(id)); len(attachments) > 0 && attachments[0].Source.Name == volume.Name {
		return attachments[0].Source.Claim
	}
	if source := p.Journal[id]; source.Name == volume.Name {
		return source.Claim
	}
	return api.Ref{}
}

// FreeVolumes returns the IDs of the volumes that the plan of a key may choose
// from. There are none unless the key is that of a claim without a volume.
func (v *View) FreeVolumes(key string) []string {
	if claim := v.claims.get(key); claim == nil || claim.Volume != "" || claim.Spec.Volume != "" {
		return nil
	}
	var ids []string
	for free := range v.linked[availableTopic].all {
		ids = append(ids, v.idHere(v.volumes.get(free)))
	}
	return ids
}

// idHere is a volume's ID, supposing that one with no node yet is on this node.
func (v *View) idHere(volume *model.Volume) string {
	here := *volume
	here.Node = cmp.Or(volume.Node, v.config.Node)
	return SourceOf(&here).ID()
}

// Offers reports whether a volume with some access modes suits a claim that asks for others.
func Offers(has, asked []api.AccessMode) bool {
	return !slices.ContainsFunc(asked, func(mode api.AccessMode) bool {
		return !slices.Contains(has, mode) && (mode != api.ReadWriteOncePod || !slices.Contains(has, api.ReadWriteOnce))
	})
}

// misfit says why a claim cannot have a volume, if it cannot.
func misfit(claim *model.Claim, volume *model.Volume) string {
	want, have := claim.Spec, volume.Spec
	var problem string
	switch {
	case !volume.Deleted.IsZero():
		return fmt.Sprintf("volume %s is being deleted", volume.Name)
	case bound(volume):
		return fmt.Sprintf("volume %s belongs to %s", volume.Name, volume.Claim)
	case have.ReservedFor.Name != "" && claimKey(have.ReservedFor) != claimKey(claim.Ref(api.KindClaim)):
		return fmt.Sprintf("volume %s is reserved for claim %s/%s", volume.Name, have.ReservedFor.Namespace, have.ReservedFor.Name)
	case volume.Claim.Name != "" && volume.Claim.Namespace != claim.Namespace && have.ReservedFor.Name == "":
		return fmt.Sprintf("volume %s has the retained data of a claim in namespace %s; make the claim there", volume.Name, volume.Claim.Namespace)
	case want.Class != nil && *want.Class != have.Class:
		problem = fmt.Sprintf("has class %q, not %q", have.Class, *want.Class)
	case want.Size > have.Size && have.Size > 0 && SourceOf(volume).Driver != api.ClassDir:
		has, asked := bytesize.Apart(have.Size, want.Size)
		problem = fmt.Sprintf("has %s, less than the %s asked for", has, asked)
	case want.Block != have.Block:
		problem = "has the other volumeMode"
	case !Offers(have.AccessModes, want.AccessModes):
		problem = fmt.Sprintf("has the access modes %v, not %v", have.AccessModes, want.AccessModes)
	default:
		return ""
	}
	if volume.Retained {
		return retainedMisfit(volume, problem)
	}
	return fmt.Sprintf("volume %s %s; make the claim match it", volume.Name, problem)
}

func retainedMisfit(volume *model.Volume, problem string) string {
	return fmt.Sprintf("its retained volume %s %s; delete the claim and make it to match, or run %s to give up the data",
		volume.Name, problem, model.VolumeCommand("destroy", volume.Name, volume.Claim.Namespace))
}
