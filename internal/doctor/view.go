package doctor

import (
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/belay-storage/belay/mounts"
)

// view indexes one namespace. A mounts.Table answers each question with a pass
// over all its mounts, and the checks ask one or more for every mount.
type view struct {
	*mounts.Namespace
	byID     map[int]*mounts.Mount
	byOrigin map[mounts.Place][]*mounts.Mount
	on       map[seat]*mounts.Mount
	devices  map[uint64]bool
}

// seat is where a mount sits. The parent is 0 if it is not in the table.
type seat struct {
	parent int
	path   string
}

func newView(ns *mounts.Namespace) *view {
	size := len(ns.Mounts)
	v := &view{ns, make(map[int]*mounts.Mount, size), make(map[mounts.Place][]*mounts.Mount, size), make(map[seat]*mounts.Mount, size), map[uint64]bool{}}
	for m := range v.all() {
		v.byID[m.ID], v.devices[m.Device] = m, true
		if !m.Deleted {
			v.byOrigin[m.Origin()] = append(v.byOrigin[m.Origin()], m)
		}
	}
	for m := range v.all() {
		if v.parent(m) == nil {
			v.on[seat{0, m.Path}] = m
		} else {
			v.on[seat{m.Parent, m.Path}] = m
		}
	}
	return v
}

func (v *view) all() iter.Seq[*mounts.Mount] {
	return func(yield func(*mounts.Mount) bool) {
		for i := range v.Mounts {
			if !yield(&v.Mounts[i]) {
				return
			}
		}
	}
}

func (v *view) parent(m *mounts.Mount) *mounts.Mount {
	if m.Parent == m.ID {
		return nil
	}
	return v.byID[m.Parent]
}

// ancestors starts at m's parent. IDs that were reused during the read can form
// a cycle, hence the bound.
func (v *view) ancestors(m *mounts.Mount) iter.Seq[*mounts.Mount] {
	return func(yield func(*mounts.Mount) bool) {
		for range v.Mounts {
			if m = v.parent(m); m == nil || !yield(m) {
				return
			}
		}
	}
}

// holding returns the mount that a lookup of name ends on. In a chroot that can be nil.
func (v *view) holding(name string) *mounts.Mount {
	holder, id := v.on[seat{0, "/"}], 0
	if holder != nil {
		id = holder.ID
	}
	for end := 2; end <= len(name); end++ {
		if end < len(name) && name[end] != '/' {
			continue
		}
		for range v.Mounts {
			next := v.on[seat{id, name[:end]}]
			if next == nil {
				break
			}
			holder, id = next, next.ID
		}
	}
	return holder
}

func (v *view) visible(m *mounts.Mount) bool { return v.holding(m.Path) == m }

// stack returns m and the mounts that it covers at the same path, m first.
func (v *view) stack(m *mounts.Mount) []*mounts.Mount {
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
func (v *view) point(m *mounts.Mount) (mounts.Place, *mounts.Mount) {
	for below := range v.ancestors(m) {
		if below.Path != m.Path {
			place, _ := below.Place(m.Path)
			return place, below
		}
	}
	return mounts.Place{}, nil
}

// paths yields each path that leads to a place, with the mount that it is on.
func (v *view) paths(place mounts.Place) iter.Seq2[string, *mounts.Mount] {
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

func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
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

// plumbing reports a mount that is a part of the system or of a container, and
// no place for data. These are stacked, masked and kept private on purpose.
func plumbing(m *mounts.Mount) bool {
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
	return within(name, "/proc") || within(name, "/sys") || name == "/dev" || runtimeOwner(name).Kind != ""
}
