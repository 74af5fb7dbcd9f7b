package node

import (
	"cmp"
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

// Release tears down, at the operator's request, what no source explains. The
// name is a workload's, a volume's, a volume's handle, or a path in a staging or
// target directory. It returns the volumes whose teardown it has begun.
func (n *Node) Release(namespace, name string) ([]string, error) {
	if state, reason := n.storeState(); state != plan.Current {
		return nil, &api.Error{Code: api.CodeUnavailable, Message: "what is still wanted is not known: " + reason}
	}
	var begun []string
	var wanted *plan.Use
	for _, id := range n.ids() {
		v := n.volumes[id]
		desired, observed := n.inputs(id, v)
		next, spared := plan.ReleaseNamed(desired, v.record, observed, namespace, name)
		wanted = cmp.Or(wanted, spared)
		if next != nil {
			n.setIntent(id, v, next)
			n.volumeWork.Reset(id)
			begun = append(begun, id)
		}
	}
	switch {
	case len(begun) > 0:
		return begun, nil
	case wanted != nil:
		return nil, &api.Error{Code: api.CodeConflict, Ref: wanted.Workload,
			Message: fmt.Sprintf("volume %s is still wanted; delete the workload to release it", wanted.Name)}
	default:
		return nil, &api.Error{Code: api.CodeNotFound, Message: fmt.Sprintf(
			"nothing is set up under the name or path %q; belay get workloads shows what no source explains", name)}
	}
}

// Releasing says what the teardown that Release began for a volume waits for,
// and whether it is still going on.
func (n *Node) Releasing(id string) (reason string, busy bool) {
	v := n.volumes[id]
	if v == nil {
		return "", false
	}
	desired, observed := n.inputs(id, v)
	return plan.Releasing(desired, v.record, observed)
}
