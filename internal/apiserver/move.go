package apiserver

import (
	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/controller/plan"
	"github.com/belay-storage/belay/internal/core/model"
)

// checkMove refuses a node that can never have one of the workload's volumes,
// before the node that has them lets go.
func (a *application) checkMove(workload api.Workload) error {
	node, err := load[model.Node](a.reader, model.NodeKey(workload.Spec.Node))
	if err != nil || !node.exists() {
		return err
	}
	for _, wanted := range workload.Spec.Volumes {
		if wanted.Claim == "" {
			continue
		}
		claim, err := load[model.Claim](a.reader, model.Key(api.Ref{Kind: api.KindClaim, Namespace: workload.Namespace, Name: wanted.Claim}))
		if err != nil {
			return err
		}
		volume, err := a.volumeOf(claim.object)
		if err != nil {
			return err
		}
		if !volume.exists() {
			continue
		}
		if reason := plan.Unreachable(&volume.object, &node.object); reason != "" {
			refusal := refuse(api.CodeConflict, workload.Ref(api.KindWorkload), "volume %s: %s", wanted.Name, reason)
			refusal.Field = "spec.nodeName"
			return refusal
		}
	}
	return nil
}

// volumeOf returns the volume that a claim is bound to, which need not exist.
func (r reader) volumeOf(claim model.Claim) (stored[model.Volume], error) {
	if claim.Volume == "" {
		return stored[model.Volume]{}, nil
	}
	return load[model.Volume](r, model.Key(api.Ref{Kind: api.KindVolume, Name: claim.Volume}))
}
