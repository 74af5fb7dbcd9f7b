package controller

import (
	"fmt"
	"maps"
	"slices"

	"github.com/belay-storage/belay/internal/core/model"
)

// A driver knows machines, and belay knows roots. A root that moves keeps its
// name and changes its ID; a host that is reinstalled does the opposite.

// newID returns the ID that the driver now gives an attachment's node, if that
// is not the one that the volume was attached to.
func newID(a *model.Attachment, node *model.Node) string {
	if node == nil || a.NodeID == "" || node.Drivers[a.Source.Driver].NodeID == a.NodeID {
		return ""
	}
	return node.Drivers[a.Source.Driver].NodeID
}

func renaming(a *model.Attachment, id string) string {
	return fmt.Sprintf("the driver now calls node %s %q, and the volume is attached to %q; it is attached anew once nothing on that node uses it", a.Node, id, a.NodeID)
}

// twin returns another node's attachment of a volume to the same machine. To
// the driver the two are one, so only the last of them may be detached.
func (v *view) twin(node, volumeID, nodeID string) *model.Attachment {
	for _, other := range among(v, v.attachments, volumeTopic(volumeID)) {
		if other.Node != node && other.NodeID == nodeID && other.Phase != model.Detaching {
			return other
		}
	}
	return nil
}

// heir returns another node that runs on the machine which a driver knows by that ID.
func (v *view) heir(node, driver, nodeID string) *model.Node {
	for _, key := range slices.Sorted(maps.Keys(v.nodes)) {
		other := v.nodes[key]
		if nodeID != "" && other.Name != node && other.Drivers[driver].NodeID == nodeID && !other.Off() && other.Deleted.IsZero() {
			return other
		}
	}
	return nil
}

// outOfService reports whether a driver may be told that a machine which a node has
// left is off. Some drivers then shut that machine out of all their volumes.
func (v *view) outOfService(left bool, node, driver, nodeID string) bool {
	return left && v.heir(node, driver, nodeID) == nil
}
