package plan

import (
	"cmp"
	"fmt"

	"github.com/belay-storage/belay/internal/core/model"
)

// lacksProtection reports whether a claim asks for a protection that its volume has yet to get.
func lacksProtection(claim *model.Claim, volume *model.Volume) bool {
	return claim.AsksProtection() && volume != nil && volume.Provision == nil && !volume.Destroy && !volume.Guard.Protected
}

// protect copies a claim's annotation to its volume, where it outlives the claim.
func (p *planner) protect(volume *model.Volume) {
	p.write("protect", Writes{volumeKey(volume.Name): model.Encode(volume.WithProtection(true))}, p.key)
}

// guardDue reports whether the volume's record is to be told of a new guard. A deletion
// carries the guard itself, and a node that is gone does not hold up a removal.
func (p *planner) guardDue(volume *model.Volume) bool {
	return volume.GuardUnfiled && volume.Provision == nil && !volume.Destroy && (volume.Deleted.IsZero() || !p.mayBeGone(volume))
}

func (p *planner) fileGuard(volume *model.Volume) string {
	source := SourceOf(volume)
	// The record of a CSI volume is on this node, and needs no driver.
	if volume.Node != "" {
		if reason := p.cannotCall(source.Driver, volume.Node); reason != "" {
			return reason
		}
	}
	next := *volume
	next.GuardUnfiled = false
	p.do(Step{
		Kind: FileGuard, Name: "file guard", Writes: Writes{p.key: model.Encode(next)}, Locks: []string{source.ID()},
		Call: &Call{Lane: mainLane(source.Driver), Driver: source.Driver, Node: volume.Node, Volume: volume, Cluster: p.cluster()},
	})
	return ""
}

// forbidden reports whether the volume's record has turned down its deletion.
func (p *planner) forbidden(volume *model.Volume) bool {
	failure := p.failure(p.key, destroyStep)
	return volume.Destroy && failure != nil && failure.Cause == Guarded
}

// spare takes a deletion back, and has the node tell the store what the record knows.
func (p *planner) spare(volume *model.Volume) {
	writes := Writes{p.key: model.Encode(volume.Spared())}
	p.askToList(writes, cmp.Or(volume.Node, p.config.Node))
	p.write("spare", writes)
}

// staysProtected is the reason of a deleted volume that stays, since its protection would go with it.
func staysProtected(volume *model.Volume) string {
	return fmt.Sprintf("it is protected; apply it again, or run %s", model.VolumeCommand("unprotect", volume.Name, volume.Claim.Namespace))
}

// trashes reports whether a volume that is destroyed goes to its node's trash.
func (p *planner) trashes(volume *model.Volume) bool {
	return volume.InPool() && !volume.SkipTrash && p.cluster().Allows(model.Trash)
}

// claimOf returns the claim that has the volume, if one does.
func (p *planner) claimOf(volume *model.Volume) *model.Claim {
	if !bound(volume) {
		return nil
	}
	return p.claims.get(claimKey(volume.Claim))
}
