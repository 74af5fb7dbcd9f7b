package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/annotation"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// newVolume returns the intent to provision a claim's volume, or why there can
// be none yet. User is the node of a workload that names the claim, if one does.
func (p *planner) newVolume(name string, claim *model.Claim, class *api.Class, user *model.Node) (*model.Volume, string) {
	spec, node := class.Spec, cmp.Or(user, p.nodeNamed(claim.Node))
	traits, builtIn := builtin.Lookup(spec.Driver)
	secrets := expandSecrets(spec.Secrets, name, claim)
	if reason := p.cannotCall(spec.Driver, ""); reason != "" {
		return nil, reason
	}
	if reason := p.missingSecret(secrets.Provision); reason != "" {
		return nil, reason
	}
	local := p.drivers[spec.Driver]
	if !local.Provisions {
		return nil, fmt.Sprintf("driver %s cannot make volumes; apply a PersistentVolume for the claim", spec.Driver)
	}
	if node == nil {
		return nil, fmt.Sprintf("there is no node %s", claim.Node)
	}
	there, registered := node.Drivers[spec.Driver]
	if !builtIn && !registered && (user != nil || local.NodeID != "" && node.Name == p.config.Node) {
		return nil, notConnected(spec.Driver, node.Name)
	}

	provision := &model.Provision{Parameters: withNames(spec, name, claim)}
	allowed := place(provision, spec.Topology, there.Topology)
	if !allowed && user != nil {
		return nil, fmt.Sprintf("class %s allows only %s, but node %s has %s; move the workload to such a node",
			class.Name, describeTopology(spec.Topology), node.Name, describeLabels(there.Topology))
	}
	volume := &model.Volume{
		Meta:      api.Meta{Name: name, UID: claim.UID, Created: claim.Created},
		Provision: provision,
		Spec: api.VolumeSpec{
			Class: class.Name, Size: claim.Spec.Size, AccessModes: claim.Spec.AccessModes, Block: claim.Spec.Block,
			FSType: spec.FSType, MountOptions: spec.MountOptions, Reclaim: cmp.Or(spec.Reclaim, api.Retain),
			CSI: &api.CSI{Driver: spec.Driver, Secrets: secrets},
		},
	}
	if owner := claim.Annotations[annotation.Owner.Name]; owner != "" && !claim.Spec.Block {
		volume.Annotations = map[string]string{annotation.Owner.Name: owner}
	}
	if traits.NodeLocal {
		volume.Node = node.Name
	}
	return volume, ""
}

// place says where a new volume may be, and that it should be where the node is. It
// reports false if the class does not allow that.
func place(provision *model.Provision, allowed api.Topology, node map[string]string) bool {
	provision.Requisite = segments(allowed)
	switch {
	case len(node) == 0:
	case len(allowed) == 0:
		provision.Requisite = []map[string]string{node}
		provision.Preferred = provision.Requisite
	case reaches(allowed, node):
		i := slices.IndexFunc(provision.Requisite, func(segment map[string]string) bool {
			return reaches(model.TopologyOf([]map[string]string{segment}), node)
		})
		provision.Preferred = provision.Requisite[i : i+1]
	default:
		return false
	}
	return true
}

// withNames adds the names that drivers fill their templates from. Without them,
// every claim of a class could be given the same directory.
func withNames(class api.ClassSpec, volume string, claim *model.Claim) map[string]string {
	if _, builtIn := builtin.Lookup(class.Driver); builtIn || class.HideNames {
		return class.Parameters
	}
	const prefix = "csi.storage.k8s.io/"
	named := map[string]string{prefix + "pv/name": volume, prefix + "pvc/name": claim.Name, prefix + "pvc/namespace": claim.Namespace}
	maps.Copy(named, class.Parameters)
	return named
}

func expandSecrets(secrets api.StepSecrets, volume string, claim *model.Claim) api.StepSecrets {
	names := strings.NewReplacer("${pv.name}", volume, "${pvc.name}", claim.Name, "${pvc.namespace}", claim.Namespace)
	for _, ref := range []*api.Ref{&secrets.Provision, &secrets.Attach, &secrets.Stage, &secrets.Publish, &secrets.Expand, &secrets.NodeExpand} {
		ref.Namespace, ref.Name = names.Replace(ref.Namespace), names.Replace(ref.Name)
	}
	return secrets
}
