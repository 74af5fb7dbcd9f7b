package node

import (
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// Declare takes an assignment that this node made for itself, from its watched
// manifests. Its node-local volumes count only while the store is silent.
func (n *Node) Declare(a *model.Assignment) {
	for _, u := range n.usesOf(a) {
		id := u.Source.ID()
		// What the store once resolved the volume to is not second-guessed.
		elsewhere := slices.ContainsFunc(sortedKeys(n.volumesOf[a.Workload]), func(other string) bool {
			t := n.volumes[other].record.target(u.target)
			return other != id && t != nil && !t.Final
		})
		if elsewhere || !u.Source.Traits().NodeLocal {
			continue
		}
		v := n.volume(id)
		v.declared = withUse(slices.DeleteFunc(slices.Clone(v.declared), func(old use) bool { return old.target == u.target }), u)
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

// rereadFiles is needed because one store's revisions say nothing of another's.
func (n *Node) rereadFiles(id string, v *volume) {
	for _, u := range v.declared {
		if u.Files != nil && v.record.target(u.target) != nil {
			v.record = v.record.clone()
			v.record.target(u.target).Content = 0
		}
	}
	n.work.Reset(id)
}

func (n *Node) usesOf(a *model.Assignment) []use {
	uses := make([]use, len(a.Uses))
	for i, u := range a.Uses {
		if !n.config.SELinux {
			u.Label, u.LabelByMount, u.Relabel = "", false, false
		}
		uses[i] = use{
			Use: u, workload: a.Workload, uid: a.UID, release: a.Release,
			target: layout.TargetID(a.Workload.Namespace, a.Workload.Name, u.Name),
		}
	}
	return uses
}

func withUse(uses []use, u use) []use {
	i, _ := slices.BinarySearchFunc(uses, u, func(a, b use) int { return strings.Compare(a.target, b.target) })
	return slices.Insert(slices.Clip(uses), i, u)
}
