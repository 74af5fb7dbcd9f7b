package apiserver

import (
	"cmp"

	"github.com/belay-storage/belay/internal/core/model"
)

// tooOld reports whether a node is known to be kept out of the cluster by the store's format.
func (v view) tooOld(node string) bool {
	if !v.silent(node) {
		return false
	}
	cluster, clusterErr := load[model.Cluster](v, model.ClusterKey)
	member, memberErr := load[model.Member](v, model.MemberKey(node))
	return cmp.Or(clusterErr, memberErr) == nil && max(member.object.Format, 1) < cluster.object.Format
}
