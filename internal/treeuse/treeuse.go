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

	"github.com/belay-storage/belay/internal/treewalk"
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
	// Within is the part of the tree, as Beneath gives it.
	Within    string
	Mount     mounts.Mount
	Namespace *mounts.Namespace
}

// Tree is where a directory tree is, as of one scan.
type Tree struct {
	Scan *mounts.Scan
	// Base is the mount that holds the tree's parent, and Home its namespace.
	Base mounts.Mount
	Home *mounts.Namespace
	// Path is the tree's path in Home, and Place that inside the filesystem.
	Path, Place string
}

// Locate finds the entry name of the directory at, or that itself if name is empty.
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
			if place, ok := PlaceOn(m, t.Path); ok {
				t.Place = place
				return t, nil
			}
		}
	}
	return nil, mounts.ErrUnlisted
}

// Beneath returns what follows dir in a clean path: "" for dir itself, and
// otherwise a string that starts with a slash.
func Beneath(dir, path string) (within string, ok bool) {
	if path == dir {
		return "", true
	}
	within, ok = strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return within, ok && strings.HasPrefix(within, "/")
}

// PlaceOn turns a path on a mount into one inside its filesystem.
func PlaceOn(m mounts.Mount, name string) (string, bool) {
	within, ok := Beneath(m.Path, name)
	if !ok || m.Deleted {
		return "", false
	}
	return path.Join(m.Root, within), true
}

// Views returns the paths at which a namespace has the whole tree.
func (t *Tree) Views(ns *mounts.Namespace) []string {
	var views []string
	for _, m := range ns.Mounts {
		if m.Device != t.Base.Device || m.Deleted {
			continue
		}
		if within, ok := Beneath(m.Root, t.Place); ok {
			views = append(views, path.Join(m.Path, within))
		}
	}
	return views
}

// Uses returns the uses by kind, and within a kind those of the caller's namespace first.
func (t *Tree) Uses() []Use {
	var uses []Use
	homeViews := t.Views(t.Home)
	for i := range t.Scan.Namespaces {
		ns := &t.Scan.Namespaces[i]
		add := func(kind Kind, m mounts.Mount, tree, name string) {
			if within, ok := Beneath(tree, name); ok {
				uses = append(uses, Use{Kind: kind, Within: within, Mount: m, Namespace: ns})
			}
		}
		sameFilesystem := map[int]mounts.Mount{}
		for _, m := range ns.Mounts {
			if m.Device == t.Base.Device && !m.Deleted {
				sameFilesystem[m.ID] = m
				add(Source, m, t.Place, m.Root)
			}
		}
		views := append(t.Views(ns), homeViews...)
		slices.Sort(views)
		views = slices.Compact(views)
		for _, m := range ns.Mounts {
			if parent, ok := sameFilesystem[m.Parent]; ok && m.Parent != m.ID {
				kind := MountedElsewhere
				if parent.ID == t.Base.ID {
					kind = Mounted
				}
				if place, ok := PlaceOn(parent, m.Path); ok {
					add(kind, m, t.Place, place)
				}
			}
			for _, layer := range layers(m) {
				for _, view := range views {
					add(Source, m, view, layer)
				}
			}
		}
	}
	slices.SortStableFunc(uses, func(a, b Use) int { return cmp.Compare(a.Kind, b.Kind) })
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
	if m.Type != "overlay" {
		return nil
	}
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
