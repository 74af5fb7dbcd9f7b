package mount

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/oserr"
	"github.com/belay-storage/belay/mounts"
)

// On returns the topmost mount on path, or nil if it is not a mount point.
func On(path string) (*mounts.Mount, error) {
	// Where the kernel has no statmount, At reads the whole table. A plain
	// directory, the usual case, is known without that.
	stat, err := statx(unix.AT_FDCWD, path, unix.AT_NO_AUTOMOUNT)
	if errors.Is(err, fs.ErrNotExist) || err == nil && stat.Attributes_mask&^stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return nil, nil
	}
	m, isRoot, err := mounts.At(path)
	if err != nil || !isRoot {
		return nil, err
	}
	return &m, nil
}

// Published returns the mount on a target, or nil if there is none. It is an error if the
// mount is writable and the options ask for read-only.
func Published(target string, options Options) (*mounts.Mount, error) {
	m, err := On(target)
	if m != nil && options.ReadOnly() && !m.ReadOnly() {
		return nil, oserr.Invalidf("%s is mounted writable, and is now wanted read-only: release it first", target)
	}
	return m, err
}

// Foreign is the error for a mount where the volume's should be.
func Foreign(m *mounts.Mount) error {
	return fmt.Errorf("%s has something other than this volume mounted on it (%s, type %s): unmount that", m.Path, m.Source, m.Type)
}

// Bind puts source on target, unless it is there already.
func Bind(source *os.File, target string, options Options) error {
	m, err := Published(target, options)
	if err != nil {
		return err
	}
	if m != nil {
		want, wantErr := statx(int(source.Fd()), "", unix.AT_EMPTY_PATH)
		have, haveErr := statx(unix.AT_FDCWD, target, 0)
		if err := errors.Join(wantErr, haveErr); err != nil {
			return &fs.PathError{Op: "examine the mount on", Path: target, Err: err}
		}
		if have.Ino != want.Ino || have.Dev_major != want.Dev_major || have.Dev_minor != want.Dev_minor {
			return Foreign(m)
		}
		return nil
	}
	tree, err := Clone(source, options)
	if err != nil {
		return err
	}
	defer tree.Close()
	return tree.Attach(target)
}

// BindDir is Bind for a directory that must not be a symbolic link.
func BindDir(dir, target string, options Options) error {
	source, err := Open(dir, unix.O_DIRECTORY|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer source.Close()
	return Bind(source, target, options)
}
