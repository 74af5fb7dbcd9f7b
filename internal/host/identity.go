package host

import (
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/layout"
	"github.com/belay-storage/belay/internal/node"
	"github.com/belay-storage/belay/mounts"
)

// place is a file by identity: the same through every mount, in every namespace.
type place struct {
	device uint64
	path   string
}

func (p place) within(dir place) bool { return p.device == dir.device && within(p.path, dir.path) }

// shownBy returns what a mount shows.
func shownBy(m mounts.Mount) place { return place{m.Device, m.Root} }

// placeOn returns the file at a path that leads onto a mount.
func placeOn(m mounts.Mount, at string) place {
	return place{m.Device, path.Join(m.Root, strings.TrimPrefix(at, m.Path))}
}

// home is where a root's points are.
type home struct{ staging, workloads place }

func (o *home) holds(p place) bool { return p.within(o.staging) || p.within(o.workloads) }

// placeOf returns the place of a path such as /staging/x, which is inside the root.
func (o *home) placeOf(relative string) place {
	if rest, ok := strings.CutPrefix(relative, "/"+layout.Staging); ok {
		return place{o.staging.device, path.Join(o.staging.path, rest)}
	}
	return place{o.workloads.device, path.Join(o.workloads.path, strings.TrimPrefix(relative, "/"+layout.Workloads))}
}

// locate finds the root's home once, since it cannot move.
func (h *Host) locate() (*home, error) {
	if known := h.home.Load(); known != nil {
		return known, nil
	}
	var found home
	for name, p := range map[string]*place{layout.Staging: &found.staging, layout.Workloads: &found.workloads} {
		dir, err := filepath.EvalSymlinks(filepath.Join(h.root, name))
		if err != nil {
			return nil, err
		}
		m, _, err := mounts.At(dir)
		if err != nil {
			return nil, err
		}
		*p = placeOn(m, dir)
	}
	h.home.Store(&found)
	return &found, nil
}

// filesystemOf describes a mount without touching it.
func filesystemOf(m mounts.Mount) node.Filesystem {
	return node.Filesystem{Device: m.Device, DiskSeq: diskSeq(m.Device), Root: m.Root, Type: m.Type, Origin: originOf(m)}
}

// originOf is empty where one filesystem can be mounted under several names.
// It is a hash because a source can hold a password.
func originOf(m mounts.Mount) string {
	if m.Type == "tmpfs" || m.Type == "fuse" || strings.HasPrefix(m.Type, "fuse.") {
		return layout.Hash(m.Source)
	}
	return ""
}

// rawVolume describes a file, if it is a block device.
func rawVolume(stat *unix.Statx_t) (node.Filesystem, bool) {
	if stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return node.Filesystem{}, false
	}
	device := unix.Mkdev(stat.Rdev_major, stat.Rdev_minor)
	return node.Filesystem{Device: device, Raw: true, DiskSeq: diskSeq(device)}, true
}

// rawVolumeAt is rawVolume for a path, which may be a link.
func rawVolumeAt(path string) (node.Filesystem, bool) {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE, &stat) != nil {
		return node.Filesystem{}, false
	}
	return rawVolume(&stat)
}

// volumeOf describes a mount that may be the bind of a block device's node.
// The table cannot tell, so it asks those filesystems that cannot block: the
// ones in memory, and the one that the root is on.
func volumeOf(m mounts.Mount, rootDevice uint64) node.Filesystem {
	if m.Root != "/" && (m.Type == "devtmpfs" || m.Type == "tmpfs" || m.Device == rootDevice) {
		if raw, ok := rawVolumeAt(m.Path); ok {
			return raw
		}
	}
	return filesystemOf(m)
}

// directMounts returns the mounts of a table's part that a path reaches without
// a lookup in another of them, which might be hung.
func directMounts(part mounts.Table) mounts.Table {
	paths := make(map[string]bool, len(part))
	for _, m := range part {
		paths[m.Path] = true
	}
	var direct mounts.Table
	seen := map[string]bool{}
	for _, m := range part {
		nested := false
		for dir := path.Dir(m.Path); !nested && dir != "/"; dir = path.Dir(dir) {
			nested = paths[dir]
		}
		// Table.Under lists the top of a stack first.
		if !nested && !seen[m.Path] {
			seen[m.Path] = true
			direct = append(direct, m)
		}
	}
	return direct
}
