package hostpath

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/fsuuid"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/mounts"
)

// Identity tells a filesystem from others, across reboots. It has no device
// number or name, since those change. One in memory, or behind FUSE, has only
// its Type and Point.
type Identity struct {
	Type string `json:"type"`
	// Point is where it was mounted, and empty for one that is still on its device.
	Point string `json:"point,omitempty"`
	UUID  string `json:"uuid,omitempty"`
	// FSID is from statfs, for when the kernel has no way to tell the UUID.
	FSID string `json:"fsid,omitempty"`
	// Export is a hash of a network filesystem's source.
	Export string `json:"export,omitempty"`
	// Disk is set for a raw device, whose content is its user's and tells nothing.
	Disk string `json:"disk,omitempty"`
	// Boot and DiskSeq tell apart, within one boot, disks that have no name of their own.
	Boot    string `json:"boot,omitempty"`
	DiskSeq string `json:"diskSeq,omitempty"`
}

func (i Identity) String() string {
	if i.Disk != "" && i.DiskSeq != "" {
		return i.Disk + ", attached as number " + i.DiskSeq
	}
	if i.Disk != "" {
		return i.Disk
	}
	text := i.Type
	if id := cmp.Or(i.UUID, i.FSID); id != "" {
		text += " " + id
	}
	if i.Point != "" {
		text += ", mounted at " + i.Point
	}
	return text
}

// allows reports whether found can be the filesystem that was first known as i.
func (i Identity) allows(found Identity) bool {
	switch {
	case i.Disk != "":
		return i.Disk == found.Disk && (i.Boot != found.Boot || i.DiskSeq == found.DiskSeq)
	case i.UUID != "" && found.UUID != "":
		return i.UUID == found.UUID
	case i.FSID != "" && found.FSID != "":
		return i.FSID == found.FSID
	case i.Export != "":
		return i.Export == found.Export
	case (i.UUID != "" || i.FSID != "") && i.Type != found.Type:
		return false
	default:
		// This kind of filesystem has a new identity at each mount, so only its absence can be
		// detected.
		return found.Point == i.Point || found.Point == "" || !fspath.Contains(found.Point, i.Point)
	}
}

// lastingFSID lists the filesystems whose statfs ID is stored on their disk.
var lastingFSID = []string{"ext2", "ext3", "ext4", "btrfs", "zfs"}

// identify describes the filesystem that holds a file or, with inside, that a
// block device holds.
func identify(file *os.File, inside bool) (Identity, error) {
	info, err := file.Stat()
	if err != nil {
		return Identity{}, err
	}
	if inside && info.Mode().Type() == fs.ModeDevice {
		return identifyDevice(file)
	}
	fd := int(file.Fd())
	m, _, err := mounts.Of(fd)
	if errors.Is(err, mounts.ErrUnlisted) {
		m, err = mounts.Mount{Path: "/"}, nil // the mount that a chroot is on
	}
	if err != nil {
		return Identity{}, err
	}
	id := Identity{Type: m.Type, Point: m.Path}
	if strings.HasPrefix(m.Type, "nfs") || m.Type == "cifs" || m.Type == "smb3" {
		id.Export = layout.Hash(m.Source)
	}
	if slices.Contains(lastingFSID, m.Type) {
		var stat unix.Statfs_t
		if err := unix.Fstatfs(fd, &stat); err != nil {
			return id, err
		}
		id.FSID = fmt.Sprintf("%08x%08x", uint32(stat.Fsid.Val[0]), uint32(stat.Fsid.Val[1]))
	}
	// tmpfs and overlayfs have a UUID too, but a new one at each mount.
	if unix.Major(m.Device) != 0 && m.Type != "fuseblk" {
		id.UUID, err = fsuuid.Of(fd, m.Type)
	}
	return id, err
}

// identifyDevice reads the superblock, since to mount the wrong disk would write to it.
func identifyDevice(file *os.File) (Identity, error) {
	device, err := mount.Reopen(file)
	if err != nil {
		return Identity{}, err
	}
	defer device.Close()
	fsType, err := mount.FilesystemIn(device)
	offset, known := map[string]int64{mount.Ext4: 1128, mount.XFS: 32}[fsType]
	if !known {
		return Identity{Type: "no ext4 or XFS"}, err
	}
	var id [16]byte
	_, err = device.ReadAt(id[:], offset)
	return Identity{Type: fsType, UUID: fsuuid.Format(id[:])}, err
}

// identifyPath describes the filesystem that a path is on, or would be made on.
func identifyPath(path string, inside bool) (Identity, error) {
	path = hostconf.Resolve(path)
	file, err := pin(path)
	for errors.Is(err, fs.ErrNotExist) && path != "/" {
		path = filepath.Dir(path)
		file, err = pin(path)
	}
	if err != nil {
		return Identity{}, err
	}
	defer file.Close()
	return identify(file, inside)
}
