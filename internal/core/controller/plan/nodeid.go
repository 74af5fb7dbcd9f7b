package plan

import (
	"fmt"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// A driver's node ID names a machine, while belay's node name belongs to a root.
// A root that moves to another machine keeps its name and gets another ID. A
// machine that is reinstalled keeps its ID and gets another name.

// nodeID returns the node's ID at the driver if the volume must be attached,
// and otherwise nothing. If that cannot be known yet, it says why.
func (p *planner) nodeID(source model.Source, node *model.Node) (id, reason string) {
	if _, builtIn := builtin.Lookup(source.Driver); builtIn || source.Inline() {
		return "", ""
	}
	there, registered := node.Drivers[source.Driver]
	here := p.drivers[source.Driver]
	switch {
	case !registered:
		return "", notConnected(source.Driver, node.Name)
	case p.settingsOf(source.Driver).SkipAttach:
		return "", ""
	case there.Attaches || here != nil && here.Attaches:
		return there.NodeID, ""
	case there.NeedsController && p.cannotCall(source.Driver, "") != "":
		return "", p.cannotCall(source.Driver, "") + ", or apply a CSIDriver with attachRequired: false"
	default:
		return "", ""
	}
}

// changedNodeID returns the ID that the driver now gives an attachment's node, if
// that is not the one that the volume was attached to.
func changedNodeID(a *model.Attachment, node *model.Node) string {
	if node == nil || a.NodeID == "" || node.Drivers[a.Source.Driver].NodeID == a.NodeID {
		return ""
	}
	return node.Drivers[a.Source.Driver].NodeID
}

func changedNodeIDReason(a *model.Attachment, id string) string {
	return fmt.Sprintf("the driver now calls node %s %q, and the volume is attached to %q; it is attached anew once nothing on that node uses it", a.Node, id, a.NodeID)
}

// onSameMachine returns another node's attachment of the planned volume to the same
// machine. To the driver the two are one, so only the last of them may be detached.
func (p *planner) onSameMachine(node, nodeID string) *model.Attachment {
	for _, other := range p.attachments.linkedTo(p.key) {
		if other.Node != node && other.NodeID == nodeID && other.Phase != model.Detaching {
			return other
		}
	}
	return nil
}

// successor returns another node that now runs on the machine with that ID. Such a
// machine is never powered off for the old name's sake. Nor is a driver told that it
// is off, since some drivers then shut it out of all their volumes.
func (p *planner) successor(node, driver, nodeID string) *model.Node {
	for _, key := range p.nodes.sortedKeys() {
		other := p.nodes.get(key)
		if nodeID != "" && other.Name != node && other.Drivers[driver].NodeID == nodeID && !other.Off() && other.Deleted.IsZero() {
			return other
		}
	}
	return nil
}
