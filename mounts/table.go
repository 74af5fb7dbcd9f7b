package mounts

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Table is the mounts of one namespace that one process can see.
//
// Its methods compare text and touch no filesystem, so the paths given to them
// must be absolute and free of symlinks.
type Table []Mount

// Read returns the calling thread's table. It lists every mount that lasted
// for the whole call, but is no snapshot: use [At] to decide about one path.
func Read() (Table, error) {
	return self.table()
}

// ReadPID returns the table that a process sees, with paths relative to its
// root directory. The error matches fs.ErrNotExist if the process has exited.
func ReadPID(pid int) (Table, error) {
	// A process lives on when its first thread has exited.
	threads, err := threadsOf(pid)
	if err != nil && !exited(err) {
		return nil, err
	}
	for _, thread := range threads {
		if table, err := thread.table(); !exited(err) {
			return table, err
		}
	}
	return nil, fmt.Errorf("read the mounts of process %d: %w", pid, errExited)
}

// Holding returns the mount that a lookup of path would end on, and so never
// one that is hidden beneath another. It fails for a relative path, and in a
// chroot for a path on the mount that holds the root directory.
func (t Table) Holding(path string) (Mount, bool) {
	path = filepath.Clean(path)
	var above []*Mount
	for i := range t {
		if within(path, t[i].Path) {
			above = append(above, &t[i])
		}
	}
	next, children := forest(above)
	if len(next) == 0 {
		return Mount{}, false
	}
	var holder Mount
	for len(next) > 0 {
		holder = *above[next[0]]
		// A lookup starts at the root directory itself, beneath any mount put over it.
		next = slices.DeleteFunc(children[next[0]], func(i int) bool { return above[i].Path == "/" })
	}
	return holder, true
}

// Under returns the mounts at or beneath path, hidden ones too, in an order in
// which they can be unmounted by name: each comes after those that sit on it
// or hide it.
func (t Table) Under(path string) Table {
	path = filepath.Clean(path)
	var below []*Mount
	for i := range t {
		if within(t[i].Path, path) {
			below = append(below, &t[i])
		}
	}
	roots, children := forest(below)
	ordered := slices.Grow(Table(nil), len(below))
	done := make([]bool, len(below))
	var visit func(i int)
	visit = func(i int) {
		if done[i] {
			return
		}
		done[i] = true
		for _, child := range children[i] {
			visit(child)
		}
		ordered = append(ordered, *below[i])
	}
	for _, root := range roots {
		visit(root)
	}
	// IDs that were reused during the read can form a cycle, which has no root.
	for i := range below {
		visit(i)
	}
	return ordered
}

// forest links the mounts by index. Of two siblings, one that may hide the
// other comes first: the shorter path, or else the later mount.
func forest(t []*Mount) (roots []int, children [][]int) {
	index := make(map[int]int, len(t))
	order := make([]int, len(t))
	for i := range t {
		index[t[i].ID], order[i] = i, i
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(len(t[a].Path)-len(t[b].Path), b-a)
	})
	children = make([][]int, len(t))
	for _, i := range order {
		if parent, ok := index[t[i].Parent]; ok && parent != i {
			children[parent] = append(children[parent], i)
		} else {
			roots = append(roots, i)
		}
	}
	return roots, children
}

// within reports whether the clean path is dir or lies beneath it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}
