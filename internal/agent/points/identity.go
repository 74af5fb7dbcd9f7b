package points

import (
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/mounts"
)

// pointDirs holds the places of a root's staging and workloads directories, by name.
// Unlike a path, a place is the same through every mount and in every namespace.
type pointDirs map[string]mounts.Place

func (o pointDirs) holds(p mounts.Place) bool {
	return o[layout.Staging].Contains(p) || o[layout.Workloads].Contains(p)
}

// placeOf returns the place of a path such as staging/x.
func (o pointDirs) placeOf(relative string) mounts.Place {
	parent, rest, _ := strings.Cut(relative, "/")
	return mounts.Place{Device: o[parent].Device, Path: path.Join(o[parent].Path, rest)}
}

// locate finds the root's pointDirs once, since they cannot move.
func (h *Host) locate() (pointDirs, error) {
	if known := h.home.Load(); known != nil {
		return *known, nil
	}
	found := pointDirs{}
	for _, name := range pointParents {
		dir, err := filepath.EvalSymlinks(filepath.Join(h.root, name))
		if err != nil {
			return nil, err
		}
		m, _, err := mounts.At(dir)
		if err != nil {
			return nil, err
		}
		found[name], _ = m.Place(dir)
	}
	h.home.Store(&found)
	return found, nil
}

// filesystemOf describes a mount without touching it.
func filesystemOf(m mounts.Mount) node.Filesystem {
	m = withTrueRoot(m)
	return node.Filesystem{Device: m.Device, DiskSeq: diskSeq(m.Device), Root: m.Root, Type: m.Type, Origin: originOf(m)}
}

// withTrueRoot corrects for NFS, whose mounts of one server can share a device
// and all give their root as "/". Their source says which directory they show.
func withTrueRoot(m mounts.Mount) mounts.Mount {
	if _, export, ok := strings.Cut(m.Source, ":/"); ok && m.Root == "/" && (m.Type == "nfs" || m.Type == "nfs4") {
		m.Root = filepath.Clean("/" + export)
	}
	return m
}

// originOf identifies a tmpfs or FUSE filesystem by its source. It is empty for other
// types, which can be mounted under several names. It is a hash because a source can hold
// a password.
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
