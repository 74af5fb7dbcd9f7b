// Package emptydir provides a workload's scratch space, on disk or in memory.
package emptydir

import (
	"context"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/mount"
)

// Driver keeps scratch space beneath Root. It enforces a size in memory only.
type Driver struct {
	base.Unimplemented
	Root string
}

// Publish implements driver.Driver.
func (d Driver) Publish(_ context.Context, request driver.MountRequest) error {
	if request.Volume.Attributes[driver.AttrMemory] == "true" {
		return publishMemory(request)
	}
	path, err := base.DataPath(d.Root, driver.EmptyDir, request.Volume.Handle)
	if err != nil {
		return err
	}
	options, err := mount.BindOptionsOf(request)
	if err != nil {
		return err
	}
	// Scratch space need not be durable, so nothing is synced.
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := base.MakeData(path); err != nil {
		return err
	}
	return mount.BindDir(path, request.TargetPath, options)
}

func publishMemory(request driver.MountRequest) error {
	options, err := mount.OptionsOf(request)
	if err != nil {
		return err
	}
	options.Set |= unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	options.Filesystem = append(options.Filesystem, "mode=0777")
	if size := request.Volume.Attributes[driver.AttrSize]; size != "" {
		bytes, err := strconv.ParseUint(size, 10, 63)
		if err != nil {
			return base.Errorf(driver.Rejected, "the size %q is not a number of bytes", size)
		}
		if bytes > 0 { // to tmpfs, zero is all memory and not its default of half
			options.Filesystem = append(options.Filesystem, "size="+strconv.FormatUint(bytes, 10))
		}
	}
	switch m, err := mount.Published(request.TargetPath, options); {
	case m != nil && m.Type != "tmpfs":
		return mount.Foreign(m)
	case m != nil || err != nil:
		return err
	}
	tree, err := mount.New("tmpfs", "tmpfs", options)
	if err != nil {
		return err
	}
	defer tree.Close()
	return tree.Attach(request.TargetPath)
}

// Unpublish implements driver.Driver. KeepData cannot keep what is in memory.
func (d Driver) Unpublish(ctx context.Context, request driver.UnmountRequest) error {
	if err := mount.Unmount(ctx, request.Path); err != nil || request.KeepData {
		return err
	}
	path, err := base.DataPath(d.Root, driver.EmptyDir, request.Handle)
	if err != nil {
		return err
	}
	return base.RemoveData(ctx, path)
}
