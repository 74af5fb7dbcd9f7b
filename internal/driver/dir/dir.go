// Package dir provides persistent volumes that are directories in a pool.
package dir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/mount"
)

var errBlock = base.Errorf(driver.Rejected, "class dir has no raw block volumes: ask for class disk")

// Driver keeps its volumes in the pools of Root. It enforces their size only if their class asks for that.
type Driver struct {
	base.Unimplemented
	Root string
}

// Create implements driver.Driver.
func (d Driver) Create(ctx context.Context, request driver.CreateRequest) (model.Created, error) {
	if request.Undelete != nil {
		return base.Undelete(ctx, d.Root, builtin.Dir, request)
	}
	if request.Block {
		return model.Created{}, errBlock
	}
	handle, err := base.NewHandle(d.Root, builtin.Dir, request)
	if err != nil {
		return model.Created{}, err
	}
	path, err := base.DataPath(d.Root, builtin.Dir, handle)
	if err != nil {
		return model.Created{}, err
	}
	if _, err := os.Lstat(path); err != nil {
		if err := base.RefuseOtherClass(d.Root, builtin.Disk, handle); err != nil {
			return model.Created{}, err
		}
		if err := base.MakeParents(path); err != nil {
			return model.Created{}, err
		}
	}
	attributes, err := makeData(path, request)
	if err != nil {
		return model.Created{}, err
	}
	return model.Created{Handle: handle, Size: request.Size, Attributes: attributes},
		errors.Join(base.SyncDir(path), base.SyncDir(filepath.Dir(path)))
}

// Delete implements driver.Driver.
func (d Driver) Delete(ctx context.Context, request driver.DeleteRequest) error {
	path, err := base.DataPath(d.Root, builtin.Dir, request.Handle)
	if err != nil {
		return err
	}
	if err := base.Trash(ctx, d.Root, request, path); err != nil {
		return err
	}
	return base.RemoveData(ctx, path)
}

// Publish implements driver.Driver. It never makes the directory: an empty
// one would pass for the data.
func (d Driver) Publish(_ context.Context, request driver.MountRequest) error {
	if request.Volume.Block {
		return errBlock
	}
	path, err := base.DataPath(d.Root, builtin.Dir, request.Volume.Handle)
	if err != nil {
		return err
	}
	options, err := base.BindOptions(base.Hardened(request))
	if err != nil {
		return err
	}
	if published, _ := mount.On(request.TargetPath); published != nil { // the bind reports a failure
		if trouble := d.Displaced(request.Volume.Handle, *published); trouble != "" {
			return errors.New(trouble)
		}
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return base.Missing("data", path)
	}
	return mount.BindDir(path, request.TargetPath, options)
}

// Unpublish implements driver.Driver.
func (Driver) Unpublish(ctx context.Context, request driver.UnmountRequest) error {
	return mount.Unmount(ctx, request.Path)
}
