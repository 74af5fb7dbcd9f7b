package apiserver

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/controller/plan"
	"github.com/belay-storage/belay/internal/core/model"
)

// checkMove refuses a node that cannot have the workload's volumes, before the node
// that has them lets go.
func (a *application) checkMove(workload api.Workload) error {
	node, err := load[model.Node](a.reader, model.NodeKey(workload.Spec.Node))
	if err != nil || !node.exists() {
		return err
	}
	a.relyOn(node.Entry)
	reason, err := a.obstacle(workload, &node.object)
	if err != nil || reason == "" {
		return err
	}
	refusal := refuse(api.CodeConflict, workload.Ref(api.KindWorkload), "%s", reason)
	refusal.Field = "spec.nodeName"
	return refusal
}

// obstacle says why a node cannot take a workload, if it cannot.
func (r reader) obstacle(workload api.Workload, node *model.Node) (string, error) {
	switch {
	case node.Fence != nil:
		return fmt.Sprintf("node %s is fenced; choose another, or run `belay node resume %[1]s` first", node.Name), nil
	case node.Drained:
		return fmt.Sprintf("node %s is drained; choose another, or run `belay node resume %[1]s` first", node.Name), nil
	}
	for _, wanted := range workload.Spec.Volumes {
		reason, err := r.volumeObstacle(workload.Namespace, wanted, node)
		if reason != "" || err != nil {
			return "volume " + wanted.Name + ": " + reason, err
		}
	}
	return "", nil
}

func (r reader) volumeObstacle(namespace string, wanted api.WorkloadVolume, node *model.Node) (string, error) {
	if wanted.CSI != nil {
		return r.lacksDriver(node, wanted.CSI.Driver), nil
	}
	if wanted.Claim == "" {
		return "", nil
	}
	claim, err := load[model.Claim](r, model.Key(api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: wanted.Claim}))
	if err != nil {
		return "", err
	}
	volume, err := r.volumeOf(claim.object)
	if err != nil || !volume.exists() {
		return "", err
	}
	return cmp.Or(r.lacksDriver(node, plan.SourceOf(&volume.object).Driver), plan.Unreachable(&volume.object, node)), nil
}

// lacksDriver goes by the drivers that another node has ever had, which is all that the store knows.
func (r reader) lacksDriver(node *model.Node, driver string) string {
	_, builtIn := builtin.Lookup(driver)
	has := node.Drivers[driver].NodeID != ""
	if node.Name == r.config.Node {
		has = r.connectedHere(driver)
	}
	if builtIn || has {
		return ""
	}
	return fmt.Sprintf("driver %s is not connected on node %s; start it there first", driver, node.Name)
}

// volumeOf returns the volume that a claim is bound to, which need not exist.
func (r reader) volumeOf(claim model.Claim) (stored[model.Volume], error) {
	if claim.Volume == "" {
		return stored[model.Volume]{}, nil
	}
	return load[model.Volume](r, model.Key(api.Ref{Kind: api.KindVolume, Name: claim.Volume}))
}

// leftBehind says what a workload loses by leaving a node, if anything.
func leftBehind(workload api.Workload, node string) string {
	var names []string
	for _, volume := range workload.Spec.Volumes {
		if volume.EmptyDir != nil {
			names = append(names, volume.Name)
		}
	}
	if names == nil {
		return ""
	}
	return fmt.Sprintf("an emptyDir does not move, so the files in %s on node %s are deleted", strings.Join(names, ", "), node)
}

// notice adds a sentence to the change that was reported last.
func (t *txn) notice(text string) { t.changes[len(t.changes)-1].Notice = text }
