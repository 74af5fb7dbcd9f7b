// Package quota limits how much a directory can hold: by a project quota on XFS and
// ext4, and by the quota group of a subvolume on btrfs.
package quota

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrUnavailable is a filesystem that cannot limit a directory, as it is set up now.
var ErrUnavailable = errors.New("cannot limit the size of a directory")

// ErrPlain is a directory that has files and no quota of its own, as a copy has.
var ErrPlain = errors.New("it has no quota of its own")

// method is one filesystem's way to limit a directory.
type method interface {
	// make makes an empty directory, and fails with fs.ErrExist if there is one.
	make(parent *os.File, name string) error
	// hasOwn reports whether a limit on the directory would count its files and no others.
	hasOwn(parent, dir *os.File) (bool, error)
	// giveOwn makes that so for an empty directory.
	giveOwn(dir *os.File) error
	limit(dir *os.File, size int64) error
}

// openParent also returns the method of the parent's filesystem.
func openParent(path string) (*os.File, method, error) {
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, nil, err
	}
	var stat unix.Statfs_t
	err = unix.Fstatfs(int(parent.Fd()), &stat)
	switch kind := uint32(stat.Type); {
	case err != nil:
	case kind == unix.BTRFS_SUPER_MAGIC:
		return parent, subvolume{}, nil
	case kind == unix.XFS_SUPER_MAGIC:
		return parent, project{advice: "unmount it, and mount it with the option prjquota"}, nil
	case kind == unix.EXT4_SUPER_MAGIC:
		return parent, project{advice: "unmount it, run `tune2fs -O project,quota -Q prjquota` on its device, and mount it with the option prjquota"}, nil
	default:
		err = fmt.Errorf("%w: only XFS, ext4 and btrfs can", ErrUnavailable)
	}
	return nil, nil, errors.Join(err, parent.Close())
}

// Limit has a directory hold at most size bytes. It makes one that is missing, and leaves
// none if the filesystem cannot limit it. It can be repeated, also after it was cut off.
func Limit(path string, size int64) error {
	parent, how, err := openParent(path)
	if err != nil {
		return err
	}
	defer parent.Close()
	makeErr := how.make(parent, filepath.Base(path))
	if makeErr != nil && !errors.Is(makeErr, fs.ErrExist) {
		return makeErr
	}
	err = limit(how, parent, path, size)
	if err != nil && makeErr == nil {
		return errors.Join(err, unix.Rmdir(path))
	}
	return err
}

func limit(how method, parent *os.File, path string, size int64) error {
	dir, err := openDir(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	own, err := how.hasOwn(parent, dir)
	if err != nil {
		return err
	}
	if !own {
		if names, _ := dir.Readdirnames(1); len(names) > 0 {
			return ErrPlain
		}
		if err := how.giveOwn(dir); err != nil {
			return err
		}
	}
	if err := how.limit(dir, size); err != nil {
		return err
	}
	// A quota is no part of the directory, so a sync of that would leave it out.
	return unix.Syncfs(int(dir.Fd()))
}

// HasOwn reports whether a directory has a quota of its own.
func HasOwn(path string) (bool, error) {
	parent, how, err := openParent(path)
	if errors.Is(err, ErrUnavailable) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer parent.Close()
	dir, err := openDir(path)
	if err != nil {
		return false, err
	}
	defer dir.Close()
	return how.hasOwn(parent, dir)
}

func openDir(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
}

// The direction bits of an ioctl differ by architecture, so they are taken from requests that x/sys has.
const (
	directionBits = 0xe0000000
	reads         = unix.FS_IOC_GETFLAGS & directionBits
	writes        = unix.FS_IOC_SETFLAGS & directionBits
)

func ioctl[T any](file *os.File, direction, kind, number uintptr, argument *T) error {
	request := direction | unsafe.Sizeof(*argument)<<16 | kind<<8 | number
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, uintptr(unsafe.Pointer(argument))); errno != 0 {
		return &fs.PathError{Op: "manage the quota of", Path: file.Name(), Err: errno}
	}
	return nil
}
