package plan

import (
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// unlisted says why a claim may have data that the store does not show yet. The
// data of a built-in volume is on the claim's node, and the record of a CSI
// volume on the controller's.
func (p *planner) unlisted(claimsNode *model.Node) string {
	for _, node := range []*model.Node{claimsNode, p.nodeNamed(p.config.Node)} {
		switch {
		case node == nil || node.Unlisted == 0 || node.Off():
		case node.Name == p.config.Node || !p.mayHaveFormat1():
			return fmt.Sprintf("node %s has not yet listed the data that it has; if that lasts, belay get nodes on that node says why", node.Name)
		case p.announced(node):
			// A belay that is put back to format 1 leaves the newer one's announcement in place.
			return fmt.Sprintf("node %s has not yet listed the data that it has; if that lasts, belay get nodes on that node says why; "+
				"if belay was downgraded there, upgrade it again", node.Name)
		}
	}
	return p.paused()
}

// unlistedPool says why the pool of a class may have data on a node that the store does
// not show yet. It asks a node that has never looked for the pool to do so.
func (p *planner) unlistedPool(class *api.Class, node *model.Node) string {
	if driver := class.Spec.Driver; node == nil || driver != builtin.Dir && driver != builtin.Disk {
		return ""
	}
	id := poolOf(class.Spec.Driver, class.Spec.Parameters)
	reason, looked := node.Pools[id]
	switch {
	case reason != "":
		return fmt.Sprintf("on node %s, %s", node.Name, reason)
	case looked || id == "":
		return ""
	case node.Unlisted == 0:
		writes := Writes{}
		p.askToList(writes, node.Name)
		p.write("list pool", writes)
	}
	return fmt.Sprintf("node %s has not yet listed the pool of class %s", node.Name, class.Name)
}

// unknownData says why a node may have a claim's data although the store does not show
// it. The class does not tell where that would be, since a claim need not name the class
// that it had. Only one that names a class of another driver is known to have none in a pool.
func (p *planner) unknownData(claim *model.Claim, class *api.Class, node *model.Node) string {
	if driver := class.Spec.Driver; node == nil || claim.Spec.Class != nil && driver != builtin.Dir && driver != builtin.Disk {
		return ""
	}
	if len(node.Unseen) > 0 {
		return fmt.Sprintf("its data may be in a pool that node %s has not read since the store was made or restored: %s",
			node.Name, node.Pools[node.Unseen[0]])
	}
	for _, volume := range p.volumes.linkedTo(claimLostTopic) {
		if volume.Node == node.Name && !volume.Destroy && volume.Deleted.IsZero() {
			p.await(volumeKey(volume.Name))
			return fmt.Sprintf("its data may be in volume %s, whose record is damaged or missing; give that to the claim that had it, "+
				"by making the claim anew with volumeName: %[1]s, or run %s to give up the data", volume.Name, model.VolumeCommand("destroy", volume.Name, ""))
		}
	}
	return ""
}

func poolOf(driver string, parameters map[string]string) string {
	return builtin.PoolID(builtin.PoolPath(driver, parameters))
}

// mayHaveFormat1 reports whether nodes may still run a belay of format 1. That knows
// nothing of listings, so to wait for one from it would be to wait for ever.
func (p *planner) mayHaveFormat1() bool { return p.cluster() != nil && p.cluster().Format == 1 }

// announced reports whether a node has said that it runs a belay newer than format 1.
func (p *planner) announced(node *model.Node) bool {
	member := p.members.get(model.MemberKey(node.Name))
	return member != nil && member.Root == node.Root
}

// askToList adds the write that has a node compare its data and records with the
// store. A node of format 1 is asked too, and answers once it is upgraded.
func (p *planner) askToList(writes Writes, name string) {
	if node := p.nodeNamed(name); node != nil {
		next := *node
		next.Unlisted++
		writes[model.NodeKey(name)] = model.Encode(next)
	}
}
