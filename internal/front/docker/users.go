package docker

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/front/run"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/mounts"
)

// inUse says why a volume stays.
type inUse string

func (u inUse) Error() string { return string(u) }

// bindFilter tells a container's bind of a volume from the volume's other mounts.
type bindFilter struct {
	// origins are what the point and the workload show.
	origins []mounts.Place
	// cover is the device of the point's cover, if it has one.
	cover uint64
	// target is the path of the workload's mount, if that is what the point shows.
	target string
	// older holds the host's mounts of the volume from before the cover, such as
	// the disk of a local volume. No container made them, or their copies.
	older []mountKey
}

// mountKey is the same for a mount and for its copies in other namespaces.
type mountKey struct{ on, origin mounts.Place }

func keyOf(table mounts.Table, m mounts.Mount) mountKey {
	parent, _ := parentOf(table, m)
	on, _ := parent.Place(m.Path)
	return mountKey{on, m.Origin()}
}

func parentOf(table mounts.Table, m mounts.Mount) (mounts.Mount, bool) {
	if i := slices.IndexFunc(table, func(other mounts.Mount) bool { return other.ID == m.Parent }); i >= 0 && m.Parent != m.ID {
		return table[i], true
	}
	return mounts.Mount{}, false
}

// bindFilter relies on the kernel's listing mounts in the order in which they were made.
func (p point) bindFilter(own mounts.Table) bindFilter {
	var w bindFilter
	var target mounts.Mount
	before, path, targetEnd := own, p.path(), "-"+p.target+"/"+layout.MountName
	for i, m := range own {
		switch {
		case m.Path == p.cover && m.Source == coverSource:
			w.cover, before = m.Device, own[:i]
		case m.Path == path:
			w.origins = append(w.origins, m.Origin())
		case strings.HasSuffix(m.Path, targetEnd) && filepath.Dir(filepath.Dir(m.Path)) == filepath.Join(p.root, layout.Workloads):
			target = m
		}
	}
	if slices.Contains(w.origins, target.Origin()) {
		w.target = target.Path
	} else if target.Path != "" {
		w.origins = append(w.origins, target.Origin())
	}
	for _, m := range before {
		if slices.ContainsFunc(w.origins, func(origin mounts.Place) bool { return origin.Contains(m.Origin()) }) {
			w.older = append(w.older, keyOf(own, m))
		}
	}
	return w
}

// binds yields the mounts by which something uses the volume. A copy of the point's
// own bind is one only if it has outlasted the original: a container can still be made of it.
func (w bindFilter) binds(scan *mounts.Scan, unbound bool) iter.Seq2[*mounts.Namespace, mounts.Mount] {
	return func(yield func(*mounts.Namespace, mounts.Mount) bool) {
		for _, origin := range w.origins {
			for _, found := range scan.MountsOf(origin) {
				ns, m := found.Namespace, found.Mount
				cover := coverOf(ns.Mounts, m)
				belays := atBelayPoint(m.Path) || cover != 0 && (cover != w.cover || !unbound)
				if belays || slices.Contains(w.older, keyOf(ns.Mounts, m)) {
					continue
				}
				if !yield(ns, m) {
					return
				}
			}
		}
	}
}

// container is the ID of a mount namespace that has bound a volume.
type container uint64

// containers leaves out the host and `belay run`, for which no Mount is sent.
func (w bindFilter) containers(scan *mounts.Scan) []container {
	var found []container
	for ns := range w.binds(scan, false) {
		if !ns.Self && !run.Made(ns.Mounts) && !slices.Contains(found, container(ns.ID)) {
			found = append(found, container(ns.ID))
		}
	}
	return found
}

// users returns an inUse that names the volume's first user, if it has any.
func (w bindFilter) users(scan *mounts.Scan, unbound bool) error {
	for ns, m := range w.binds(scan, unbound) {
		if ns.Self {
			return inUse(fmt.Sprintf("it is in use, by a mount at %q; unmount that", m.Path))
		}
		user := who.Namespace(ns)
		return inUse(fmt.Sprintf("it is in use by %s, at %q; %s", user, m.Path, user.Advice()))
	}
	// The table of a process that may not be inspected is public, and was read all the same.
	if len(w.origins) > 0 && scan.Incomplete != nil && !errors.Is(scan.Incomplete, fs.ErrPermission) {
		return fmt.Errorf("cannot tell whether a container has it: %w", scan.Incomplete)
	}
	return nil
}

// coverOf returns the device of the cover that a mount is on, at any depth.
func coverOf(table mounts.Table, m mounts.Mount) uint64 {
	for hops, ok := 0, true; ok && hops < len(table); hops++ {
		m, ok = parentOf(table, m)
		if m.Source == coverSource {
			return m.Device
		}
	}
	return 0
}

// atBelayPoint goes by the end of a path, which is the same wherever a namespace has the root.
func atBelayPoint(path string) bool {
	dir := filepath.Dir(path)
	for ; len(dir) > 1; dir = filepath.Dir(dir) {
		if _, ok := layout.ParsePoint(filepath.Base(filepath.Dir(dir)) + "/" + filepath.Base(dir)); ok {
			return true
		}
	}
	return false
}
