package node

import (
	"maps"
	"slices"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

// planRegistration keeps the node's own object up to date. A driver that has gone
// stays in it, because its volumes are still this node's.
func (n *Node) planRegistration() []engine.Task {
	if !n.storeCurrent() {
		return nil
	}
	next := *n.self
	next.Boot, next.Stopped, next.Drivers = n.config.Boot, false, map[string]model.DriverInfo{}
	maps.Copy(next.Drivers, n.self.Drivers)
	for name, d := range n.drivers {
		if _, builtIn := builtin.Lookup(name); !builtIn {
			next.Drivers[name] = d.Info
		}
	}
	if n.self.Reporting() && n.listingTried() && n.holdsAgree() {
		next.Reported = next.Epoch
	}
	value := model.Encode(next)
	if slices.Equal(value, model.Encode(n.self)) {
		return nil
	}
	return []engine.Task{n.commit(workRegister, n.mirror.Txn(map[string][]byte{model.NodeKey(n.config.Name): value}), nil)}
}

// holdsAgree reports whether the store shows a hold for every record, and no other.
func (n *Node) holdsAgree() bool {
	for id, v := range n.volumes {
		desired, observed := n.inputs(id, v)
		if !plan.HoldAgrees(desired, v.record, observed) {
			return false
		}
	}
	return true
}
