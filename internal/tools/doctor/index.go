package doctor

import (
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/mounts"
)

// mountIndex indexes the mounts of one namespace. A mounts.Table answers each question
// with a pass over all its mounts, and the checks ask one or more for every mount.
type mountIndex struct {
	*mounts.Namespace
	byID     map[int]*mounts.Mount
	byOrigin map[mounts.Place][]*mounts.Mount
	devices  map[uint64]bool
	// A stack of mounts at one path can be tens of thousands deep. tops gives the topmost
	// mount of each stack, and floors the mount that the stack sits on.
	tops   map[seat]*mounts.Mount
	floors map[int]*mounts.Mount
}

// seat is where a mount sits. The parent is 0 if it is not in the table.
type seat struct {
	parent int
	path   string
}

func indexMounts(ns *mounts.Namespace) *mountIndex {
	size := len(ns.Mounts)
	v := &mountIndex{
		Namespace: ns, byID: make(map[int]*mounts.Mount, size), byOrigin: make(map[mounts.Place][]*mounts.Mount, size),
		devices: map[uint64]bool{}, tops: make(map[seat]*mounts.Mount, size), floors: make(map[int]*mounts.Mount, size),
	}
	for m := range v.all() {
		v.byID[m.ID], v.devices[m.Device] = m, true
		if !m.Deleted {
			v.byOrigin[m.Origin()] = append(v.byOrigin[m.Origin()], m)
		}
	}
	over := map[int]*mounts.Mount{}
	for m := range v.all() {
		// A lookup starts at the root directory itself, beneath any mount put over it.
		if parent := v.parent(m); parent != nil && parent.Path == m.Path && m.Path != "/" {
			over[parent.ID] = m
		}
	}
	for m := range v.all() {
		at, floor := seat{0, m.Path}, v.parent(m)
		if floor != nil {
			at.parent = floor.ID
		}
		if floor != nil && floor.Path == m.Path {
			continue
		}
		for ; m != nil; m = over[m.ID] {
			v.tops[at], v.floors[m.ID] = m, floor
		}
	}
	return v
}

func (v *mountIndex) all() iter.Seq[*mounts.Mount] {
	return func(yield func(*mounts.Mount) bool) {
		for i := range v.Mounts {
			if !yield(&v.Mounts[i]) {
				return
			}
		}
	}
}

func (v *mountIndex) parent(m *mounts.Mount) *mounts.Mount {
	if m.Parent == m.ID {
		return nil
	}
	return v.byID[m.Parent]
}

// ancestors starts at m's parent. IDs that were reused during the read can form
// a cycle, hence the bound.
func (v *mountIndex) ancestors(m *mounts.Mount) iter.Seq[*mounts.Mount] {
	return func(yield func(*mounts.Mount) bool) {
		for range v.Mounts {
			m = v.parent(m)
			if m == nil || !yield(m) {
				return
			}
		}
	}
}

// holding returns the mount that a lookup of name ends on. In a chroot that can be nil.
func (v *mountIndex) holding(name string) *mounts.Mount {
	holder, id := v.tops[seat{0, "/"}], 0
	if holder != nil {
		id = holder.ID
	}
	for end := 2; end <= len(name); end++ {
		if end < len(name) && name[end] != '/' {
			continue
		}
		if next := v.tops[seat{id, name[:end]}]; next != nil {
			holder, id = next, next.ID
		}
	}
	return holder
}

func (v *mountIndex) visible(m *mounts.Mount) bool { return v.holding(m.Path) == m }

// stack returns m and the mounts that it covers at the same path, m first.
func (v *mountIndex) stack(m *mounts.Mount) []*mounts.Mount {
	stack := []*mounts.Mount{m}
	for below := range v.ancestors(m) {
		if below.Path != m.Path {
			break
		}
		stack = append(stack, below)
	}
	return stack
}

// point returns the directory that m's stack covers, and the mount which has it.
func (v *mountIndex) point(m *mounts.Mount) (mounts.Place, *mounts.Mount) {
	floor := v.floors[m.ID]
	if floor == nil {
		return mounts.Place{}, nil
	}
	place, _ := floor.Place(m.Path)
	return place, floor
}

// paths yields each path that leads to a place, with the mount that it is on.
func (v *mountIndex) paths(place mounts.Place) iter.Seq2[string, *mounts.Mount] {
	return func(yield func(string, *mounts.Mount) bool) {
		for root := range upward(place.Path) {
			for _, m := range v.byOrigin[mounts.Place{Device: place.Device, Path: root}] {
				name := path.Join(m.Path, place.Path[len(root):])
				if v.holding(name) == m && !yield(name, m) {
					return
				}
			}
		}
	}
}

// upward yields an absolute path and each directory above it.
func upward(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for strings.HasPrefix(name, "/") && yield(name) && name != "/" {
			name = name[:max(strings.LastIndexByte(name, '/'), 1)]
		}
	}
}

// kernelTypes hold nobody's files, and cannot hang.
var kernelTypes = []string{
	"autofs", "binder", "binfmt_misc", "bpf", "cgroup", "cgroup2", "configfs", "debugfs", "devpts", "devtmpfs", "efivarfs",
	"fusectl", "hugetlbfs", "mqueue", "nfsd", "nsfs", "proc", "pstore", "rootfs", "rpc_pipefs", "securityfs", "selinuxfs",
	"sysfs", "tracefs",
}

func inMemory(m *mounts.Mount) bool { return m.Type == "tmpfs" || m.Type == "ramfs" }

func onDisk(m *mounts.Mount) bool {
	return strings.HasPrefix(m.Source, "/dev/") && !inMemory(m) || m.Type == "zfs"
}

// isSystemMount reports whether a mount is a part of the system or of a container, and
// holds no user's data. Such mounts are stacked, masked and kept private on purpose.
func isSystemMount(m *mounts.Mount) bool {
	switch {
	case slices.Contains(kernelTypes, m.Type), m.Type == "overlay", m.Type == "squashfs", m.Type == "erofs":
		return true
	case inMemory(m) && m.Root == "/" && strings.HasPrefix(m.SuperOptions, "ro"):
		return true // a mask, there to hide what is beneath it
	case inMemory(m) && (m.Path == "/dev/shm" || m.Path == "/run" || path.Dir(m.Path) == "/run"):
		return true
	default:
		return systemPath(m.Path)
	}
}

func systemPath(name string) bool {
	return fspath.Contains("/proc", name) || fspath.Contains("/sys", name) || name == "/dev" || runtimeOwner(name).Kind != ""
}
