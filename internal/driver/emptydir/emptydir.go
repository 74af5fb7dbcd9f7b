// Package emptydir provides a workload's scratch space, on disk or in memory.
package emptydir

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// Driver keeps scratch space beneath Root.
type Driver struct {
	base.Unimplemented
	Root string
}

// Publish implements driver.Driver.
func (d Driver) Publish(ctx context.Context, request driver.MountRequest) error {
	size := cmp.Or(request.Volume.Attributes[builtin.AttrSize], "0")
	limit, err := strconv.ParseInt(size, 10, 64)
	if err != nil || limit < 0 {
		return base.Errorf(driver.Rejected, "the size %q is not a number of bytes", size)
	}
	if request.Volume.Attributes[builtin.AttrMemory] == "true" {
		return publishMemory(request, limit)
	}
	path, err := base.DataPath(d.Root, builtin.EmptyDir, request.Volume.Handle)
	if err != nil {
		return err
	}
	options, err := base.BindOptions(request)
	if err != nil {
		return err
	}
	// Scratch space need not be durable, so no directory is synced.
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// An emptyDir that has data keeps the form that it was made in, with a limit or without.
	limited := d.limitedAt(path)
	plain, plainErr := exists(path)
	hasImage, imageErr := exists(limited.image.Path)
	if err := errors.Join(plainErr, imageErr); err != nil {
		return err
	}
	if !plain && (hasImage || limit > 0) {
		return limited.publish(ctx, request.TargetPath, limit, options)
	}
	if err := base.MakeData(path); err != nil {
		return err
	}
	return mount.BindDir(path, request.TargetPath, options)
}

func publishMemory(request driver.MountRequest, limit int64) error {
	options, err := base.MountOptions(request)
	if err != nil {
		return err
	}
	return mountMemory(request.TargetPath, limit, options)
}

func mountMemory(target string, limit int64, options mount.Options) error {
	options.Set |= unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	options.Filesystem = append(options.Filesystem, "mode=0777")
	if limit > 0 { // to tmpfs, zero is all memory and not its default of half
		options.Filesystem = append(options.Filesystem, "size="+strconv.FormatInt(limit, 10))
	}
	switch m, err := mount.Published(target, options); {
	case m != nil && m.Type != "tmpfs":
		return mount.Foreign(m)
	case m != nil && limit > 0:
		return mount.GrowTmpfs(target, limit)
	case m != nil || err != nil:
		return err
	}
	tree, err := mount.New("tmpfs", "tmpfs", options)
	if err != nil {
		return err
	}
	defer tree.Close()
	return tree.Attach(target)
}

// Unpublish implements driver.Driver. KeepData cannot keep what is in memory.
func (d Driver) Unpublish(ctx context.Context, request driver.UnmountRequest) error {
	path, pathErr := base.DataPath(d.Root, builtin.EmptyDir, request.Handle)
	if pathErr == nil {
		if err := d.limitedAt(path).unpublish(ctx, request.Path, request.KeepData); err != nil {
			return err
		}
	}
	// An unmount needs no pool, whose disk may be missing.
	if err := mount.Unmount(ctx, request.Path); err != nil || request.KeepData {
		return err
	}
	if pathErr != nil {
		return pathErr
	}
	return base.RemoveData(ctx, path)
}
