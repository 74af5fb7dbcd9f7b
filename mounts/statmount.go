package mounts

import (
	"bytes"
	"errors"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/mount.h and linux/fcntl.h; package unix lacks them.
const (
	statmountSuperblock    = 0x1
	statmountBasic         = 0x2
	statmountPropagateFrom = 0x4
	statmountRoot          = 0x8
	statmountPoint         = 0x10
	statmountType          = 0x20
	statmountOptions       = 0x80
	statmountSubtype       = 0x100
	statmountSource        = 0x200
	statmountSupported     = 0x1000
	statmountAll           = statmountSuperblock | statmountBasic | statmountPropagateFrom | statmountRoot |
		statmountPoint | statmountType | statmountOptions | statmountSubtype | statmountSource | statmountSupported

	listmountRoot = ^uint64(0)

	atHandleUniqueMountID = 0x1
	atHandleFID           = 0x200
	maxHandleSize         = 128
)

// mountRequest is struct mnt_id_req.
type mountRequest struct {
	size, _   uint32
	id, param uint64
}

// mountStatus is struct statmount. Its strings follow it, and are given as offsets.
type mountStatus struct {
	_, options                   uint32
	mask                         uint64
	major, minor                 uint32
	_                            uint64
	superFlags, fsType           uint32
	_, uniqueParent              uint64
	id, parent                   uint32
	attributes, propagation      uint64
	group, master, propagateFrom uint64
	root, point                  uint32
	_                            uint64
	subtype, source              uint32
	_                            [384]byte
}

func statmountOf(fd int) (Mount, error) {
	id, err := uniqueID(fd)
	if err != nil {
		return Mount{}, err
	}
	return statmount(id)
}

// uniqueID returns the mount ID that is never reused. Unlike statx, making a
// file handle asks the filesystem for no attributes, so it works on a dead one
// and on another user's FUSE mount.
func uniqueID(fd int) (uint64, error) {
	handle := struct {
		size, _ uint32
		_       [maxHandleSize]byte
	}{size: maxHandleSize}
	var id uint64
	var empty byte
	_, _, errno := unix.Syscall6(unix.SYS_NAME_TO_HANDLE_AT, uintptr(fd), uintptr(unsafe.Pointer(&empty)),
		uintptr(unsafe.Pointer(&handle)), uintptr(unsafe.Pointer(&id)),
		unix.AT_EMPTY_PATH|atHandleFID|atHandleUniqueMountID, 0)
	// A filesystem that cannot make a handle gives EOVERFLOW, after the ID is stored.
	if errno != 0 && (errno != unix.EOVERFLOW || id == 0) {
		return 0, errno
	}
	return id, nil
}

// statmount returns exactly what the table would say of a mount. It fails with
// ENOENT if the table would not list it.
func statmount(id uint64) (Mount, error) {
	m, _, err := statWithParent(id)
	return m, err
}

// statWithParent also returns the unique ID of the mount's parent.
func statWithParent(id uint64) (m Mount, parent uint64, err error) {
	request := mountRequest{size: uint32(unsafe.Sizeof(mountRequest{})), id: id, param: statmountAll}
	var first struct {
		_   [0]mountStatus // for its alignment
		buf [2 << 10]byte
	}
	for buf := first.buf[:]; ; buf = make([]byte, 4*len(buf)) {
		_, _, errno := unix.Syscall6(unix.SYS_STATMOUNT, uintptr(unsafe.Pointer(&request)),
			uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), 0, 0, 0)
		switch {
		case errno == 0:
			m, err = decodeStatus(buf)
			return m, (*mountStatus)(unsafe.Pointer(&buf[0])).uniqueParent, err
		case errno != unix.EOVERFLOW || len(buf) > 16<<20:
			return Mount{}, 0, errno
		}
	}
}

// listmount returns the table by unique ID.
func listmount() (map[uint64]Mount, error) {
	request := mountRequest{size: uint32(unsafe.Sizeof(mountRequest{})), id: listmountRoot}
	all := map[uint64]Mount{}
	var ids [1024]uint64
	for {
		n, _, errno := unix.Syscall6(unix.SYS_LISTMOUNT, uintptr(unsafe.Pointer(&request)),
			uintptr(unsafe.Pointer(&ids)), uintptr(len(ids)), 0, 0, 0)
		if errno != 0 {
			return nil, errno
		}
		if n == 0 {
			return all, nil
		}
		for _, id := range ids[:n] {
			if m, err := statmount(id); err == nil {
				all[id] = m
			} else if !errors.Is(err, unix.ENOENT) {
				return nil, err
			}
		}
		request.param = ids[n-1]
	}
}

func decodeStatus(buf []byte) (Mount, error) {
	s := (*mountStatus)(unsafe.Pointer(&buf[0]))
	text := func(field uint64, offset uint32) string {
		if s.mask&field == 0 {
			return ""
		}
		value, _, _ := bytes.Cut(buf[unsafe.Sizeof(*s)+uintptr(offset):], []byte{0})
		return string(value)
	}
	switch {
	case s.mask&statmountSupported == 0:
		// Before Linux 6.15 the answer can lack the source or the security options.
		return Mount{}, errors.ErrUnsupported
	case s.mask&statmountPoint == 0:
		return Mount{}, unix.ENOENT // outside the caller's chroot
	}
	m := Mount{
		ID:           int(s.id),
		Parent:       int(s.parent),
		Device:       unix.Mkdev(s.major, s.minor),
		Path:         text(statmountPoint, s.point),
		Type:         text(statmountType, s.fsType),
		Source:       text(statmountSource, s.source),
		Options:      mountOptions(s.attributes),
		SuperOptions: superOptions(s.superFlags, text(statmountOptions, s.options)),
		Shared:       int(s.group),
		Master:       int(s.master),
		Unbindable:   s.propagation&unix.MS_UNBINDABLE != 0,
	}
	m.Root, m.Deleted = strings.CutSuffix(text(statmountRoot, s.root), deletedRoot)
	if subtype := text(statmountSubtype, s.subtype); subtype != "" {
		m.Type += "." + subtype
	}
	if s.propagateFrom != s.master {
		m.PropagateFrom = int(s.propagateFrom)
	}
	return m, nil
}

func mountOptions(attributes uint64) string {
	atime := attributes & unix.MOUNT_ATTR__ATIME
	return access(attributes&unix.MOUNT_ATTR_RDONLY != 0) +
		flag(attributes&unix.MOUNT_ATTR_NOSUID != 0, ",nosuid") +
		flag(attributes&unix.MOUNT_ATTR_NODEV != 0, ",nodev") +
		flag(attributes&unix.MOUNT_ATTR_NOEXEC != 0, ",noexec") +
		flag(atime == unix.MOUNT_ATTR_NOATIME, ",noatime") +
		flag(attributes&unix.MOUNT_ATTR_NODIRATIME != 0, ",nodiratime") +
		flag(atime == unix.MOUNT_ATTR_RELATIME, ",relatime") +
		flag(attributes&unix.MOUNT_ATTR_NOSYMFOLLOW != 0, ",nosymfollow") +
		flag(attributes&unix.MOUNT_ATTR_IDMAP != 0, ",idmapped")
}

func superOptions(flags uint32, own string) string {
	return access(flags&unix.MS_RDONLY != 0) +
		flag(flags&unix.MS_SYNCHRONOUS != 0, ",sync") +
		flag(flags&unix.MS_DIRSYNC != 0, ",dirsync") +
		flag(flags&unix.MS_LAZYTIME != 0, ",lazytime") +
		flag(own != "", ",") + own
}

func access(readOnly bool) string {
	if readOnly {
		return "ro"
	}
	return "rw"
}

func flag(set bool, text string) string {
	if set {
		return text
	}
	return ""
}
