package apiserver

import (
	"cmp"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// tooOld reports whether a node is known to be kept out of the cluster by the store's format.
func (r reader) tooOld(node string) bool {
	if !r.silent(node) {
		return false
	}
	cluster, clusterErr := load[model.Cluster](r, model.ClusterKey)
	member, memberErr := load[model.Member](r, model.MemberKey(node))
	return cmp.Or(clusterErr, memberErr) == nil && max(member.object.Format, 1) < cluster.object.Format
}

// need refuses a request about an object while its feature waits for an upgrade.
func (r reader) need(feature model.Feature, ref api.Ref) error {
	cluster, err := load[model.Cluster](r, model.ClusterKey)
	if err != nil || !cluster.exists() || cluster.object.Allows(feature) {
		return err
	}
	if r.config.FormatAssumed {
		return refuse(api.CodeConflict, ref, "%s waits until this node has reached etcd once", feature.Action)
	}
	return refuse(api.CodeConflict, ref, "%s waits until every node of the cluster is upgraded; `belay get nodes` says which are not", feature.Action)
}

// checkDrain refuses to drain a node whose emptyDirs an older belay would delete.
func (r reader) checkDrain(node api.Ref) error {
	if r.need(model.KeptEmptyDirs, node) == nil {
		return nil
	}
	entries, err := r.list(model.NodePrefix(node.Name))
	if err != nil {
		return err
	}
	isEmptyDir := func(use model.Use) bool { return use.Source.Driver == builtin.EmptyDir }
	for _, entry := range entries {
		if model.Parse(entry.Key).Kind != model.KindAssignment {
			continue
		}
		assignment, err := decode[model.Assignment](entry)
		if err != nil {
			return err
		}
		if a := assignment.object; !a.Release && slices.ContainsFunc(a.Uses, isEmptyDir) {
			return refuse(api.CodeConflict, node, "has an emptyDir of %s, and %s waits until every node of the cluster is upgraded; "+
				"finish the upgrade, which needs no drain, or delete that workload", a.Workload, model.KeptEmptyDirs.Action)
		}
	}
	return nil
}
