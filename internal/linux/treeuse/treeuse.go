// Package treeuse finds the mounts, in any namespace, that depend on a
// directory tree. It compares places inside filesystems and not paths, so the
// answer is the same by whatever bind or symlink the tree is reached.
package treeuse

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/treewalk"
	"github.com/belay-storage/belay/mounts"
)

// Kind is how a mount depends on the tree. The more telling kinds are lower.
type Kind int

const (
	// Mounted is a mount that a walk of the tree would meet.
	Mounted Kind = iota
	// Source is a mount that shows a part of the tree.
	Source
	// MountedElsewhere is mounted on a part of the tree, by another way to it.
	MountedElsewhere
)

// Use is one mount's dependence on the tree.
type Use struct {
	Kind Kind
	// Within is the part of the tree, as fspath.Beneath gives it.
	Within string
	mounts.Entry
}

// Tree is where a directory tree is, as of one scan.
type Tree struct {
	Scan *mounts.Scan
	// Base is the mount that holds the tree's parent, and Home its namespace.
	Base mounts.Mount
	Home *mounts.Namespace
	// Path is the tree's path in Home.
	Path  string
	Place mounts.Place
}

// Locate finds the entry name of the directory at.
func Locate(scan *mounts.Scan, at int, name string) (*Tree, error) {
	var stat unix.Statx_t
	if err := unix.Statx(at, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &stat); err != nil {
		return nil, os.NewSyscallError("statx", err)
	}
	dir, err := os.Readlink(treewalk.ProcPath(at))
	if err != nil {
		return nil, fmt.Errorf("cannot learn its full path: %w", errors.Unwrap(err))
	}
	for i := range scan.Namespaces {
		ns := &scan.Namespaces[i]
		for _, m := range ns.Mounts {
			if uint64(m.ID) != stat.Mnt_id || stat.Mask&unix.STATX_MNT_ID == 0 {
				continue
			}
			t := &Tree{Scan: scan, Base: m, Home: ns, Path: path.Join(dir, name)}
			if place, ok := m.Place(t.Path); ok {
				t.Place = place
				return t, nil
			}
		}
	}
	return nil, mounts.ErrUnlisted
}

// Uses returns the uses by kind, and within a kind those of the caller's namespace first.
func (t *Tree) Uses() []Use {
	var uses []Use
	for _, e := range t.Scan.MountsOf(t.Place) {
		within, _ := fspath.Beneath(t.Place.Path, e.Mount.Root)
		uses = append(uses, Use{Source, within, e})
	}
	parents := map[int]mounts.Mount{}
	for i := range t.Scan.Namespaces {
		ns := &t.Scan.Namespaces[i]
		uses = append(uses, t.overlays(ns)...)
		for _, m := range ns.Mounts {
			if m.Device == t.Place.Device && !m.Deleted {
				parents[m.ID] = m
			}
		}
	}
	for _, e := range t.Scan.MountsOn(t.Place) {
		parent, ok := parents[e.Mount.Parent]
		if !ok {
			continue
		}
		kind := MountedElsewhere
		if parent.ID == t.Base.ID {
			kind = Mounted
		}
		point, _ := parent.Place(e.Mount.Path)
		within, _ := fspath.Beneath(t.Place.Path, point.Path)
		uses = append(uses, Use{kind, within, e})
	}
	slices.SortStableFunc(uses, func(a, b Use) int { return cmp.Compare(a.Kind, b.Kind) })
	return uses
}

// overlays returns the uses by a namespace's overlays. Their layers are paths
// in whichever namespace mounted them, which is taken to be that one or Home.
func (t *Tree) overlays(ns *mounts.Namespace) (uses []Use) {
	var paths []string
	for _, m := range ns.Mounts {
		if m.Type != "overlay" {
			continue
		}
		if paths == nil {
			paths = slices.Concat([]string{t.Path}, t.Home.Mounts.Paths(t.Place), ns.Mounts.Paths(t.Place))
		}
		for _, layer := range layers(m) {
			for _, treePath := range paths {
				if within, ok := fspath.Beneath(treePath, layer); ok {
					uses = append(uses, Use{Source, within, mounts.Entry{Namespace: ns, Mount: m}})
					break
				}
			}
		}
	}
	return uses
}

// Process returns a process that has the mount. It is zero if the mount is in
// the caller's namespace, or in one with no process.
func (u Use) Process() mounts.Process {
	if u.Namespace.Self || len(u.Namespace.Processes) == 0 {
		return mounts.Process{}
	}
	return u.Namespace.Processes[0]
}

// layers returns the directories that an overlay is made of. The kernel gives
// them as they were typed, so a relative path or a symlink hides one.
func layers(m mounts.Mount) (dirs []string) {
	for option := range strings.SplitSeq(m.SuperOptions, ",") {
		key, _, _ := strings.Cut(option, "=")
		value, _ := mounts.Mount{Options: option}.Option(key)
		switch key {
		case "lowerdir":
			value = strings.NewReplacer(`\\`, `\`, `\:`, ":", `\,`, ",", ":", "\x00").Replace(value)
		case "upperdir", "workdir":
			value = strings.NewReplacer(`\\`, `\`, `\:`, ":", `\,`, ",").Replace(value)
		case "lowerdir+", "datadir+":
		default:
			continue
		}
		for dir := range strings.SplitSeq(value, "\x00") {
			dirs = append(dirs, path.Clean(dir))
		}
	}
	return dirs
}
