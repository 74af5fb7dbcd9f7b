package gc

import (
	"slices"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/treeuse"
	"github.com/belay-storage/belay/mounts"
)

// unmountPlan is how to unmount a tree and nothing outside it.
//
// An unmount spreads to the peers and slaves of the mount's parent. Where the
// parent is the tree's own filesystem, that reaches other mounts of the same
// directory. In other namespaces that is wanted; in this one it is refused,
// since /chroot/dev/pts would take /dev/pts along. A parent inside the tree may
// be a bind of something outside, so it is made a slave first. That also stops
// the unmount from reaching the parent's copies in other namespaces, which would
// then pin the tree: those are unmounted one by one.
type unmountPlan struct {
	tree *treeuse.Tree
	// shown is the tree's path as the user gave it.
	shown string
	uses  []treeuse.Use
	// steps has each mount after those that sit on it or hide it.
	steps []mounts.Entry
	// copies holds, by the ID of a step, what propagation made of it in other
	// mounts of the tree.
	copies map[int][]mounts.Entry
	// going holds the IDs of the steps and their copies.
	going map[int]bool

	byID     map[int]mounts.Entry
	children map[int][]mounts.Entry
	// followers holds, for a peer group, its members and slaves.
	followers map[int][]mounts.Entry
}

func planUnmount(tree *treeuse.Tree, shown string) *unmountPlan {
	p := &unmountPlan{tree: tree, shown: shown, uses: tree.Uses()}
	var tops []treeuse.Use
	for _, use := range p.uses {
		if use.Kind == treeuse.Mounted {
			tops = append(tops, use)
		}
	}
	if len(tops) == 0 {
		return p
	}
	p.index()
	// A bind that stays also shows the mounts beneath its source, so those stay too.
	// They may be binds themselves, so this repeats until nothing changes.
	for count := -1; count != len(tops); {
		count = len(tops)
		p.include(tops)
		staying := p.staying()
		tops = slices.DeleteFunc(tops, func(top treeuse.Use) bool {
			return slices.ContainsFunc(staying, func(use treeuse.Use) bool {
				return use.Kind == treeuse.Source && fspath.Contains(use.Within, top.Within)
			})
		})
	}
	for _, m := range tree.Home.Mounts.Under(tree.Path) {
		if _, ok := p.copies[m.ID]; ok {
			p.steps = append(p.steps, p.byID[m.ID])
		}
	}
	return p
}

func (p *unmountPlan) index() {
	p.byID, p.children, p.followers = map[int]mounts.Entry{}, map[int][]mounts.Entry{}, map[int][]mounts.Entry{}
	for i := range p.tree.Scan.Namespaces {
		ns := &p.tree.Scan.Namespaces[i]
		for _, m := range ns.Mounts {
			e := mounts.Entry{Namespace: ns, Mount: m}
			p.byID[m.ID] = e
			p.children[m.Parent] = append(p.children[m.Parent], e)
			for _, group := range []int{m.Shared, m.Master, m.PropagateFrom} {
				if group != 0 {
					p.followers[group] = append(p.followers[group], e)
				}
			}
		}
	}
}

func (p *unmountPlan) include(tops []treeuse.Use) {
	p.copies, p.going = map[int][]mounts.Entry{}, map[int]bool{}
	var add func(m mounts.Mount, parents []mounts.Entry)
	add = func(m mounts.Mount, parents []mounts.Entry) {
		if _, done := p.copies[m.ID]; done {
			return
		}
		copies := slices.DeleteFunc(p.counterparts(m, parents), func(e mounts.Entry) bool {
			// Beneath a directory that is bound onto itself, each mount has a hidden
			// twin. Only propagation can take that away, and only if nothing sits on it.
			twin := e.Mount.Path == m.Path && len(p.children[e.Mount.ID]) == 0
			return e.Mount.Origin() != m.Origin() || p.inTree(e) && !twin
		})
		p.copies[m.ID], p.going[m.ID] = copies, true
		var listening []mounts.Entry
		for _, e := range copies {
			p.going[e.Mount.ID] = true
			if e.Mount.Shared != 0 || e.Mount.Master != 0 {
				listening = append(listening, e)
			}
		}
		for _, child := range p.children[m.ID] {
			add(child.Mount, listening)
		}
	}
	others := p.receivers(p.tree.Base)
	for _, top := range tops {
		add(top.Mount, others)
	}
}

func (p *unmountPlan) inTree(e mounts.Entry) bool {
	return e.Namespace == p.tree.Home && fspath.Contains(p.tree.Path, e.Mount.Path)
}

// receivers returns the other mounts that an unmount on m spreads to.
func (p *unmountPlan) receivers(m mounts.Mount) (found []mounts.Entry) {
	seen, visited := map[int]bool{m.ID: true}, map[int]bool{}
	for groups := []int{m.Shared}; len(groups) > 0; groups = groups[1:] {
		if visited[groups[0]] {
			continue
		}
		visited[groups[0]] = true
		for _, e := range p.followers[groups[0]] {
			if !seen[e.Mount.ID] {
				seen[e.Mount.ID] = true
				found, groups = append(found, e), append(groups, e.Mount.Shared)
			}
		}
	}
	return found
}

// counterparts returns the mounts that sit on parents at the place where m sits on its own parent.
func (p *unmountPlan) counterparts(m mounts.Mount, parents []mounts.Entry) (found []mounts.Entry) {
	point, _ := p.byID[m.Parent].Mount.Place(m.Path)
	for _, parent := range parents {
		within, ok := fspath.Beneath(parent.Mount.Root, point.Path)
		if !ok {
			continue
		}
		for _, child := range p.children[parent.Mount.ID] {
			if at, _ := fspath.Beneath(parent.Mount.Path, child.Mount.Path); at == within {
				found = append(found, child)
			}
		}
	}
	return found
}

// slaveFirst returns the mount that must be made a slave, recursively, before m is
// unmounted. A mount on the tree's own filesystem has none. Neither has one that is
// stacked on such a mount, because no path leads to its parent.
func (p *unmountPlan) slaveFirst(m mounts.Mount) (slaveFirst mounts.Mount, ok bool) {
	slaveFirst = p.byID[m.Parent].Mount
	for range len(p.byID) {
		if slaveFirst.Path != m.Path {
			break
		}
		slaveFirst = p.byID[slaveFirst.Parent].Mount
	}
	return slaveFirst, p.going[slaveFirst.ID]
}

// alsoUnmounts returns a mount outside the tree that unmounting m would unmount too.
func (p *unmountPlan) alsoUnmounts(m mounts.Mount) (mounts.Entry, bool) {
	for _, e := range p.copies[m.ID] {
		if e.Namespace == p.tree.Home && !p.inTree(e) {
			return e, true
		}
	}
	if _, needsSlave := p.slaveFirst(m); !needsSlave {
		for _, e := range p.counterparts(m, p.receivers(p.byID[m.Parent].Mount)) {
			if !p.going[e.Mount.ID] && (e.Mount.Path != m.Path || !p.inTree(e)) {
				return e, true
			}
		}
	}
	return mounts.Entry{}, false
}

// staying returns the uses of the tree that the plan does not end.
func (p *unmountPlan) staying() []treeuse.Use {
	return slices.DeleteFunc(slices.Clone(p.uses), func(use treeuse.Use) bool { return p.going[use.Mount.ID] })
}

// stillInUse returns the uses that would keep a part of the tree beneath dir, even after
// the given paths were unmounted.
func (p *unmountPlan) stillInUse(dir string, unmounted []string) (kept []Kept) {
	for _, use := range p.uses {
		path := p.shown + use.Within
		// A mount that the plan leaves is beneath a source, which is the cause to name.
		stays := !p.going[use.Mount.ID] && use.Kind != treeuse.Mounted
		if use.Kind == treeuse.Source && use.Namespace == p.tree.Home && fspath.Contains(p.tree.Path, use.Mount.Path) {
			stays = p.going[use.Mount.ID] && !slices.Contains(unmounted, p.show(use.Mount))
		}
		if stays && path == dir {
			return []Kept{keepUsed(p.shown, use)}
		}
		if stays && fspath.Contains(dir, path) {
			kept = append(kept, keepUsed(p.shown, use))
		}
	}
	return kept
}

// show returns the path of a step as the user would write it.
func (p *unmountPlan) show(m mounts.Mount) string {
	within, _ := fspath.Beneath(p.tree.Path, m.Path)
	return p.shown + within
}
