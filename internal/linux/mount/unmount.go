package mount

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/mounts"
)

// Unmount removes every mount stacked on path, and none beneath it. It asks
// their filesystems nothing, so a dead one goes too.
func Unmount(ctx context.Context, path string) error {
	return explain(ctx, path, unstack(path))
}

func unstack(path string) error {
	for {
		switch err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW); {
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
			return nil
		case err != nil:
			return err
		}
	}
}

// UnmountAll undoes the attachment of a tree from CloneAll or CloneView.
func UnmountAll(ctx context.Context, path string) error {
	if _, err := os.Lstat(path + TiedSuffix); err == nil {
		return untie(ctx, path)
	}
	if err := unstack(path); !errors.Is(err, unix.EBUSY) {
		return explain(ctx, path, err)
	}
	under, err := tableUnder(path)
	if err != nil {
		return err
	}
	for _, m := range under {
		if err := unmountByName(m.Path); err != nil && !errors.Is(err, unix.ENOENT) {
			return explain(ctx, m.Path, err)
		}
	}
	return Unmount(ctx, path)
}

// unmountByName follows no symbolic link on the way. A workload can plant one
// in its volume, and it could lead to the host's own mounts.
func unmountByName(path string) error {
	parent, err := unix.Openat2(unix.AT_FDCWD, filepath.Dir(path),
		&unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	return unix.Unmount(fdPath(parent)+"/"+filepath.Base(path), unix.UMOUNT_NOFOLLOW)
}

func tableUnder(path string) (mounts.Table, error) {
	m, err := On(path)
	if m == nil {
		return nil, err
	}
	table, err := mounts.Read()
	return table.Under(m.Path), err
}

func explain(ctx context.Context, path string, err error) error {
	if err == nil {
		return nil
	}
	if !errors.Is(err, unix.EBUSY) {
		return &fs.PathError{Op: "unmount", Path: path, Err: err}
	}
	under, _ := tableUnder(path) // only for the message
	if len(under) == 0 {
		return base.Errorf(driver.Busy, "%s is in use", path)
	}
	if under[0].Path != under[len(under)-1].Path {
		return base.Errorf(driver.Busy, "%s (type %s) is mounted inside the volume, at %s: unmount it and belay will go on",
			under[0].Source, under[0].Type, under[0].Path)
	}
	return base.Errorf(driver.Busy, "%s is in use by %s", path, usersOfMount(ctx, under[0]))
}
