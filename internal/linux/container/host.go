package container

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/mounts"
)

// hostPIDNamespace is the inode that the kernel gives its first PID namespace.
const hostPIDNamespace = "pid:[4026531836]"

// Lacks returns a message for each option that belay needs and that its container was
// started without, as far as can be told. Its arguments are those of CheckUsersVisible.
func Lacks(root string, mountDirs []string) []string {
	var lacks []string
	if err := CheckUsersVisible(root, mountDirs); err != nil {
		lacks = append(lacks, err.Error())
	}
	host := hostTable()
	pids, _ := os.Readlink("/proc/self/ns/pid")
	if host == nil && (pids == hostPIDNamespace || !Marked() && os.Getpid() != 1) {
		return lacks
	}
	if host == nil {
		lacks = append(lacks, "belay runs in a container without the host's PID namespace, so it does not see the host's mounts and processes; "+
			"start it with --pid=host (Kubernetes: hostPID: true)")
	}
	home, _, err := mounts.At(root)
	peer := func(m mounts.Mount) bool { return m.Shared == home.Shared }
	// Even without the host's table, it is clear that a slave mount or the container's own
	// overlay does not reach the host.
	if err == nil && (host != nil && !slices.ContainsFunc(host, peer) || host == nil && (home.Master != 0 || home.Type == "overlay")) {
		lacks = append(lacks, fmt.Sprintf("belay runs in a container or mount namespace from which the mounts in %s do not reach the host; "+
			"start it with -v %[1]s:%[1]s:rshared (Kubernetes: mountPropagation: Bidirectional; systemd: no option that implies PrivateMounts=)", root))
	}
	return lacks
}

// Comparison holds the mount table of this namespace and that of the host.
type Comparison struct{ Own, Host mounts.Table }

// Compare returns nil if this is the host's namespace, or if the host's table cannot be
// read.
func Compare() (*Comparison, error) {
	host := hostTable()
	if host == nil {
		return nil, nil
	}
	own, err := mounts.Read()
	return &Comparison{own, host}, err
}

// HostPaths returns the host's names for a path that has no symlinks.
func (s *Comparison) HostPaths(path string) []string {
	holder, _ := s.Own.Holding(path)
	place, _ := holder.Place(path)
	return s.Host.Paths(place)
}

// OnlyBound reports whether a mount is only the container's bind of a plain directory, and
// so is no mount point on the host.
func (s *Comparison) OnlyBound(m mounts.Mount) bool {
	return s.has(m.Device) && !slices.ContainsFunc(s.Host, func(h mounts.Mount) bool { return h.Origin() == m.Origin() })
}

func (s *Comparison) has(device uint64) bool {
	return slices.ContainsFunc(s.Host, func(m mounts.Mount) bool { return m.Device == device })
}

// Unseen returns a mount that the host has above, at or beneath a path, and that is missing here.
func (s *Comparison) Unseen(path string) (mounts.Mount, bool) {
	holder, _ := s.Own.Holding(path)
	// The path was not bound in at all, or still shows a disk that the host has replaced.
	if m, ok := s.Host.Holding(path); ok && m.Path != "/" && m.Device != holder.Device && (holder.Path == "/" || !s.has(holder.Device)) {
		return m, true
	}
	start, _ := holder.Place(path)
	shown := map[string]mounts.Place{path: start}
	for _, m := range s.Own.Under(path) {
		if _, covered := shown[m.Path]; !covered {
			shown[m.Path] = m.Origin()
		}
	}
	byID := make(map[int]*mounts.Mount, len(s.Host))
	for i := range s.Host {
		byID[s.Host[i].ID] = &s.Host[i]
	}
	for _, m := range s.Host {
		parent := byID[m.Parent]
		if parent == nil || m.Path == "/" || slices.Contains([]string{"autofs", "nsfs", "overlay", "proc", "sysfs"}, m.Type) {
			continue
		}
		point, _ := parent.Place(m.Path)
		missing := point.Contains(start) && !m.Origin().Contains(start)
		for dir, place := range shown {
			if !missing && place.Contains(point) && point != m.Origin() {
				missing = !hostconf.IsMounted(filepath.Join(dir, strings.TrimPrefix(point.Path, place.Path)))
			}
		}
		if !missing {
			continue
		}
		if top, _ := s.Host.Holding(m.Path); top.Path == m.Path {
			return top, true
		}
	}
	return mounts.Mount{}, false
}
