package testdriver

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// mountFlags are the flags that belong to a mount rather than to its filesystem.
var mountFlags = map[string]unix.MountAttr{
	"defaults":    {},
	"rw":          {},
	"ro":          {Attr_set: unix.MOUNT_ATTR_RDONLY},
	"nosuid":      {Attr_set: unix.MOUNT_ATTR_NOSUID},
	"nodev":       {Attr_set: unix.MOUNT_ATTR_NODEV},
	"noexec":      {Attr_set: unix.MOUNT_ATTR_NOEXEC},
	"nodiratime":  {Attr_set: unix.MOUNT_ATTR_NODIRATIME},
	"noatime":     {Attr_set: unix.MOUNT_ATTR_NOATIME, Attr_clr: unix.MOUNT_ATTR__ATIME},
	"relatime":    {Attr_set: unix.MOUNT_ATTR_RELATIME, Attr_clr: unix.MOUNT_ATTR__ATIME},
	"strictatime": {Attr_set: unix.MOUNT_ATTR_STRICTATIME, Attr_clr: unix.MOUNT_ATTR__ATIME},
}

type mountOptions struct {
	attr unix.MountAttr
	// data goes to ext4. A directory ignores it.
	data []string
}

func (s *server) mountOptions(c *call) mountOptions {
	var options mountOptions
	for flag := range strings.SplitSeq(strings.Join(c.MountFlags, ","), ",") {
		if attr, ok := mountFlags[flag]; ok {
			options.attr.Attr_set = options.attr.Attr_set&^attr.Attr_clr | attr.Attr_set
			options.attr.Attr_clr |= attr.Attr_clr
		} else if flag != "" {
			options.data = append(options.data, flag)
		}
	}
	if !s.config.IgnoreReadOnly && (c.ReadOnly || strings.HasSuffix(c.Mode, "READER_ONLY")) {
		options.attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	return options
}

// mountVolume mounts a volume from the backend, unless something is mounted there.
func (s *server) mountVolume(c *call, v *volume, at string) error {
	if mounted, err := isMount(at); mounted || err != nil {
		return err
	}
	source, options, u := s.backend.path(dataDir, v.Handle), s.mountOptions(c), v.on(c.Node)
	if v.Kind == rawBlock {
		// A read-only mount of a device's file does not stop writes to the device.
		device, readOnly := &u.Loop, options.attr.Attr_set&unix.MOUNT_ATTR_RDONLY != 0 && !s.config.ReadOnlyNode
		if readOnly {
			device = &u.ReadOnlyLoop
		}
		if err := errors.Join(attachLoop(device, source, readOnly), os.WriteFile(at, nil, 0o600)); err != nil {
			return err
		}
		return bind(*device, at, options)
	}
	if err := os.MkdirAll(at, 0o755); err != nil {
		return err
	}
	if v.Kind == ext4 {
		if err := attachLoop(&u.Loop, source, false); err != nil {
			return err
		}
		return mountExt4(u.Loop, at, c.MountGroup, options)
	}
	if err := giveToGroup(source, c.MountGroup); err != nil {
		return err
	}
	return bind(source, at, options)
}

func mountExt4(device, at, group string, options mountOptions) error {
	if err := unix.Mount(device, at, string(ext4), 0, strings.Join(options.data, ",")); err != nil {
		return &os.PathError{Op: "mount " + device + " at", Path: at, Err: err}
	}
	err := errors.Join(giveToGroup(at, group), unix.MountSetattr(unix.AT_FDCWD, at, 0, &options.attr))
	if err != nil {
		return errors.Join(err, unmount(at))
	}
	return nil
}

func giveToGroup(dir, group string) error {
	if group == "" {
		return nil
	}
	gid, err := strconv.Atoi(group)
	if err != nil {
		return err
	}
	// EINVAL is a group that the test's user namespace does not map.
	if err := os.Chown(dir, -1, gid); err != nil && !errors.Is(err, unix.EINVAL) {
		return err
	}
	return os.Chmod(dir, 0o775|os.ModeSetgid)
}

// bind sets the flags before the mount appears, since a remount would not
// propagate to other namespaces. It does nothing if something is mounted there.
func bind(source, at string, options mountOptions) error {
	if mounted, err := isMount(at); mounted || err != nil {
		return err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		defer unix.Close(tree)
		err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &options.attr)
	}
	if err == nil {
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, at, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("bind %s at %s: %w", source, at, err)
	}
	return nil
}

func isMount(path string) (bool, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, 0, &stat)
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return false, &os.PathError{Op: "statx", Path: path, Err: err}
	}
	return stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0, nil
}

// unmount takes off one mount, as real drivers do, and looks at nothing first.
func unmount(path string) error {
	err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW)
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return &os.PathError{Op: "unmount", Path: path, Err: err}
	}
	return nil
}

// takeDown is the unmount of a teardown call.
func (s *server) takeDown(path string) error {
	if mounted, err := isMount(path); s.config.NeedsMount && !mounted {
		return errors.Join(fmt.Errorf("umount: %s: not mounted", path), err)
	}
	return unmount(path)
}
