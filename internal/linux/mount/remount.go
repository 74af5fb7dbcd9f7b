package mount

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

// changeByRemount stands in for mount_setattr before Linux 5.12, where only an
// attached mount can be changed. It attaches the tree in a namespace that
// nobody else is in, changes it there, and takes a new detached copy.
func (t *Tree) changeByRemount(attr unix.MountAttr) error {
	stat, err := statx(t.fd, "", unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	// Any existing point of the right kind will do, if it does not cover /proc.
	point := "/dev/null"
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		point = "/dev"
	}
	return inScratchNamespace(func() error {
		if err := unix.MoveMount(t.fd, "", unix.AT_FDCWD, point, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return err
		}
		if attr.Propagation != 0 {
			if err := unix.Mount("", point, "", unix.MS_REC|uintptr(attr.Propagation), ""); err != nil {
				return err
			}
		}
		if attr.Attr_set|attr.Attr_clr != 0 {
			if err := t.remountAll(point, attr); err != nil {
				return err
			}
		}
		fd, err := unix.OpenTree(t.fd, "", cloneFlags|unix.AT_RECURSIVE)
		if err != nil {
			return err
		}
		t.Close()
		t.fd = fd
		// The namespace ends a moment later, and a scan must not take this for a user.
		return UnmountTop(point, How{Lazy: true, TrustPath: true})
	})
}

func (t *Tree) remountAll(point string, attr unix.MountAttr) error {
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	for _, m := range table.Under(point) {
		if top, _ := table.Holding(m.Path); top.ID != m.ID {
			continue // hidden, so that no path leads to it
		}
		// A remount clears the flags that it does not repeat, and a user
		// namespace may clear none that it inherited.
		var had uint64
		options := strings.Split(m.Options, ",")
		if !slices.Contains(options, "relatime") {
			had = unix.MOUNT_ATTR_STRICTATIME
		}
		for _, option := range options {
			had = had&^flagOptions[option].mask | flagOptions[option].set
		}
		flags := remountFlags(had&^attr.Attr_clr | attr.Attr_set)
		if err := unix.Mount("", m.Path, "", unix.MS_REMOUNT|unix.MS_BIND|flags, ""); err != nil {
			return fmt.Errorf("remount %s: %w", m.Source, err)
		}
	}
	return nil
}

func remountFlags(attr uint64) (flags uintptr) {
	for from, to := range map[uint64]uintptr{
		unix.MOUNT_ATTR_RDONLY:      unix.MS_RDONLY,
		unix.MOUNT_ATTR_NOSUID:      unix.MS_NOSUID,
		unix.MOUNT_ATTR_NODEV:       unix.MS_NODEV,
		unix.MOUNT_ATTR_NOEXEC:      unix.MS_NOEXEC,
		unix.MOUNT_ATTR_NOATIME:     unix.MS_NOATIME,
		unix.MOUNT_ATTR_STRICTATIME: unix.MS_STRICTATIME,
		unix.MOUNT_ATTR_NODIRATIME:  unix.MS_NODIRATIME,
		unix.MOUNT_ATTR_NOSYMFOLLOW: unix.MS_NOSYMFOLLOW,
	} {
		if attr&from != 0 {
			flags |= to
		}
	}
	if attr&unix.MOUNT_ATTR__ATIME == unix.MOUNT_ATTR_RELATIME {
		flags |= unix.MS_RELATIME
	}
	return flags
}
