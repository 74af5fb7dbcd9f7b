package plan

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
func (p *planner) bind(claim *model.Claim) string {
	node := p.nodeToBindFor(claim)
	if volume := p.meantFor(claim); volume != nil {
		return p.bindExisting(claim, volume, node)
	}
	name, class := p.classOf(claim)
	unlisted := p.unlisted(cmp.Or(node, p.nodeNamed(claim.Node)))
	switch {
	case claim.Spec.Volume != "":
		return fmt.Sprintf("volume %s does not exist; apply it", claim.Spec.Volume)
	case unlisted != "":
		return unlisted
	case class != nil && class.Spec.WaitForWorkload && node == nil:
		return model.NoConsumer
	}
	provisions := name != "" && len(claim.Spec.Selector) == 0 && (class == nil || class.Spec.Driver != "")
	// A claim with no size asks for a volume of its own, and not for whichever is free.
	if volume := p.smallestFree(claim, name, node); volume != nil && (claim.Spec.Size > 0 || !provisions) {
		step := p.binding(claim, volume)
		step.Locks = []string{availableTopic}
		p.do(step)
		return ""
	}
	switch {
	case !provisions:
		return "no available volume has its class, size, access modes and labels; apply one"
	case class == nil:
		return fmt.Sprintf("class %s does not exist, and no available volume of that class fits; apply either", name)
	}
	if reason := p.unlistedPool(class, cmp.Or(node, p.nodeNamed(claim.Node))); reason != "" {
		return reason
	}
	if reason := p.unknownData(claim, class, cmp.Or(node, p.nodeNamed(claim.Node))); reason != "" {
		return reason
	}
	volume, reason := p.newVolume(p.cluster().VolumeNameFor(p.config.Cluster, claim.Meta), claim, class, node)
	switch {
	case volume == nil:
	case p.volumes.has(volumeKey(volume.Name)):
		reason = fmt.Sprintf("its volume %s is being destroyed or belongs to another claim; delete the claim and apply it again", volume.Name)
	default:
		p.do(p.binding(claim, volume))
	}
	return reason
}

// nodeToBindFor returns the node of a workload that names the claim, or nil. It
// prefers one that the claim's class allows, so that a workload in the wrong place
// does not keep the volume from one in the right place.
func (p *planner) nodeToBindFor(claim *model.Claim) *model.Node {
	users := p.workloads.linkedTo(p.key)
	if len(users) == 0 {
		return nil
	}
	if _, class := p.classOf(claim); class != nil && len(class.Spec.Topology) > 0 {
		for _, user := range users {
			node := p.nodeNamed(user.Spec.Node)
			if node != nil && reaches(class.Spec.Topology, node.Drivers[class.Spec.Driver].Topology) {
				return node
			}
		}
	}
	return p.nodeNamed(users[0].Spec.Node)
}

// bindExisting binds the volume that is meant for a claim, or says why it cannot.
func (p *planner) bindExisting(claim *model.Claim, volume *model.Volume, node *model.Node) string {
	name, class := p.classOf(claim)
	if volume.Unrecorded && volume.InPool() && claim.Spec.Class == nil {
		name, class = p.classNamed(volume.Spec.CSI.Driver)
	}
	switch {
	case volume.Unrecorded && class == nil:
		return fmt.Sprintf("class %s does not exist; apply it, so that the claim can have its retained volume %s", name, volume.Name)
	case volume.Unrecorded && volume.Deleted.IsZero():
		return p.adopt(claim, class, volume, node)
	case volume.Provision != nil && class != nil:
		// Only the very same request can take over one whose outcome is unknown.
		again, _ := p.newVolume(volume.Name, claim, class, node)
		if again == nil || !sameRequest(again, volume) {
			return fmt.Sprintf("an earlier claim of this name may have made volume %s with other settings; run belay delete volume %[1]s to give that up", volume.Name)
		}
	}
	if reason := p.misfitUngrown(claim, volume); reason != "" {
		p.await(volumeKey(volume.Name))
		return reason
	}
	p.do(p.binding(claim, volume))
	return ""
}

// adopt binds a volume that was found without its record. Its driver is asked
// for it by name, and refuses if it is not what the claim and its class describe.
func (p *planner) adopt(claim *model.Claim, class *api.Class, found *model.Volume, node *model.Node) string {
	if class.Spec.Driver != found.Spec.CSI.Driver {
		return retainedMisfit(found, fmt.Sprintf("is of driver %s, which class %s is not", found.Spec.CSI.Driver, class.Name))
	}
	if _, id := builtin.SplitHandle(found.Spec.CSI.Handle); found.InPool() && id != poolOf(class.Spec.Driver, class.Spec.Parameters) {
		return retainedMisfit(found, fmt.Sprintf("is in another pool than that of class %s", class.Name))
	}
	volume, reason := p.newVolume(found.Name, claim, class, cmp.Or(p.nodeNamed(found.Node), node))
	if volume != nil {
		volume.Spec.Reclaim, volume.Guard, volume.Renamed = api.Retain, found.Guard, found.Renamed
		p.do(p.binding(claim, volume))
	}
	return reason
}

func sameRequest(a, b *model.Volume) bool {
	return bytes.Equal(model.Encode(a.Spec), model.Encode(b.Spec)) && bytes.Equal(model.Encode(a.Provision), model.Encode(b.Provision))
}

// binding returns the step that gives a claim and a volume to each other.
func (p *planner) binding(claim *model.Claim, volume *model.Volume) Step {
	ref := claim.Ref(api.KindClaim)
	nextClaim, nextVolume := *claim, *volume
	nextClaim.Volume = volume.Name
	nextVolume.Claim, nextVolume.Retained, nextVolume.TooSmall, nextVolume.ClaimLost = ref, false, false, false
	if volume.Retained && !claim.Deleted.IsZero() {
		nextVolume.Spec.Reclaim = api.Retain // whoever deleted the claim did not mean this data to go
	}
	if volume.Claim.Name != "" && volume.Claim != ref && model.Provisioned(volume.Name) && p.cluster().Allows(model.RenamedVolumes) {
		nextVolume.Renamed++
	}
	writes := Writes{model.Key(ref): model.Encode(nextClaim), volumeKey(volume.Name): model.Encode(nextVolume)}
	if volume.Retained && volume.Claim != ref {
		p.askToList(writes, cmp.Or(volume.Node, p.config.Node)) // its record names the earlier claim
	}
	return Step{Kind: Write, Name: "bind", Writes: writes}
}

// classOf returns the name of a claim's class, and the class if it exists.
func (p *planner) classOf(claim *model.Claim) (string, *api.Class) {
	if claim.Spec.Class != nil {
		return p.classNamed(*claim.Spec.Class)
	}
	if defaults := p.classes.linkedTo(defaultTopic); len(defaults) > 0 {
		return defaults[0].Name, defaults[0]
	}
	return p.classNamed(api.ClassDir)
}

func (p *planner) classNamed(name string) (string, *api.Class) {
	if i := slices.IndexFunc(builtin.Classes, func(c api.Class) bool { return c.Name == name }); i >= 0 {
		return name, &builtin.Classes[i]
	}
	return name, p.classes.get(model.Key(api.Ref{Kind: api.KindClass, Name: name}))
}
