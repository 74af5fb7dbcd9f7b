package node

import (
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

// neighbours returns the other workloads that have been handed files which a
// target's fsGroup could change: those of its volume and, for a local volume,
// those of any path on the node.
func (n *Node) neighbours(r *plan.Record, t *plan.Target) []Neighbour {
	if t.Use.Group == nil {
		return nil
	}
	var found []Neighbour
	add := func(of *plan.Record) {
		for _, other := range of.Targets {
			if other.Workload != t.Workload && other.HandedOut() {
				found = append(found, Neighbour{
					Workload: other.Workload.String(), Group: other.Use.Group, Filesystem: other.Filesystem,
					Same: of == r, Owner: of.Source.Traits().Owned,
				})
			}
		}
	}
	add(r)
	if r.Source.Driver != builtin.Local {
		return found
	}
	for _, id := range n.ids() {
		if of := n.volumes[id].record; of != nil && of != r && (of.Source.Driver == builtin.Local || of.Source.Driver == builtin.HostPath) {
			add(of)
		}
	}
	return found
}

// CheckGroup returns a driver.Busy error unless each neighbour has asked for the group too.
func CheckGroup(group int64, neighbours []Neighbour) error {
	for _, other := range neighbours {
		if other.Group == nil || *other.Group != group {
			return &driver.Error{Code: driver.Busy, Message: fmt.Sprintf("fsGroup %d would change the group of files that %s is using; "+
				"give both workloads one fsGroup, drop it from this one, or delete the other", group, other.Workload)}
		}
	}
	return nil
}

// twins returns the workloads that have been handed another persistent volume on a path
// of this node, where ReadWriteOncePod forbids them to share files with the target. Only the
// kernel can tell whether two paths lead to one directory.
func (n *Node) twins(r *plan.Record, t *plan.Target) []Neighbour {
	onPath := func(s model.Source) bool {
		return !s.Inline() && (s.Driver == builtin.Local || s.Driver == builtin.HostPath)
	}
	if t == nil || t.HandedOut() || !onPath(r.Source) {
		return nil
	}
	var found []Neighbour
	for _, id := range n.ids() {
		of := n.volumes[id].record
		if of == nil || !onPath(of.Source) || of.Source.ID() == r.Source.ID() {
			continue
		}
		for _, other := range of.Targets {
			exclusive := t.Use.Source.Access == api.ReadWriteOncePod || other.Use.Source.Access == api.ReadWriteOncePod
			if exclusive && other.Workload != t.Workload && other.HandedOut() {
				found = append(found, Neighbour{Workload: other.Workload.String(), Filesystem: other.Filesystem})
			}
		}
	}
	return found
}

// checkTwins returns a driver.Busy error if one of the twins has the filesystem.
func checkTwins(filesystem Filesystem, twins []Neighbour) error {
	for _, twin := range twins {
		if twin.Filesystem == filesystem {
			return &driver.Error{Code: driver.Busy, Message: fmt.Sprintf("%s has the same directory or device under another path, "+
				"and one of the two claims is ReadWriteOncePod; delete that workload, or correct the volume's path", twin.Workload)}
		}
	}
	return nil
}
