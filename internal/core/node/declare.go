package node

import (
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

// Declare takes an assignment that this node made for itself, from its watched
// manifests. Its node-local volumes count only while the store is not known.
func (n *Node) Declare(a *model.Assignment) {
	for _, u := range n.usesOf(a) {
		id := u.Source.ID()
		// If the store once resolved the use to another volume, that answer stays.
		elsewhere := slices.ContainsFunc(sortedKeys(n.volumesOf[a.Workload]), func(other string) bool {
			t := n.volumes[other].record.Target(u.Target)
			return other != id && t != nil && !t.Final
		})
		if elsewhere || !u.Source.Traits().NodeLocal {
			continue
		}
		v := n.volume(id)
		v.declared = withUse(slices.DeleteFunc(slices.Clone(v.declared), func(old plan.Use) bool { return old.Target == u.Target }), u)
		n.rereadFiles(id, v)
	}
}

// undeclare hands what was declared over to the store.
func (n *Node) undeclare() {
	for _, id := range n.ids() {
		if v := n.volumes[id]; len(v.declared) > 0 {
			n.rereadFiles(id, v)
			v.declared = nil
		}
	}
}

// rereadFiles has declared secrets and config maps published again, because the
// revisions of one store cannot be compared with those of another.
func (n *Node) rereadFiles(id string, v *volume) {
	for _, u := range v.declared {
		if u.Files != nil {
			v.record = v.record.WithoutContent(u.Target)
		}
	}
	n.volumeWork.Reset(id)
}

func (n *Node) usesOf(a *model.Assignment) []plan.Use {
	uses := make([]plan.Use, len(a.Uses))
	for i, u := range a.Uses {
		if !n.config.SELinux {
			u.Label, u.LabelByMount, u.Relabel = "", false, false
		}
		uses[i] = plan.Use{
			Use: u, Workload: a.Workload, UID: a.UID, Release: a.Releases(u),
			Target: layout.TargetID(a.Workload.Namespace, a.Workload.Name, u.Name),
		}
	}
	return uses
}

// withUse returns a copy of the uses with one more, still sorted by target.
func withUse(uses []plan.Use, u plan.Use) []plan.Use {
	i, _ := slices.BinarySearchFunc(uses, u, func(a, b plan.Use) int { return strings.Compare(a.Target, b.Target) })
	return slices.Insert(slices.Clip(uses), i, u)
}
