package node

import (
	"fmt"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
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
