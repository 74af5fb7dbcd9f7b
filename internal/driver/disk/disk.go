// Package disk provides persistent volumes of a set size. A volume has three
// layers: an image file in the pool, a loop device that shows the image, and on
// that a filesystem, ext4 or XFS, unless the volume is raw block.
//
// An image's size is reserved in the pool, so a write that the volume accepts has
// room. A thin image has no reserve, and a write that it loses is put on record.
package disk

import (
	"context"
	"errors"
	"io/fs"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// Driver keeps its images in the pools of Root.
type Driver struct {
	base.Unimplemented
	Root string
}

func (d Driver) volume(handle string) (Volume, error) {
	p, path, err := base.Use(d.Root, builtin.Disk, handle)
	return Volume{Pool: p, Name: handle, Path: path}, err
}

// volumeReadOnly is volume for a caller that must change nothing in the pool.
func (d Driver) volumeReadOnly(handle string) (Volume, error) {
	p, path, err := base.Locate(d.Root, builtin.Disk, handle)
	return Volume{Pool: p, Name: handle, Path: path}, err
}

// Create implements driver.Driver. It formats nothing that has its final name.
func (d Driver) Create(ctx context.Context, request driver.CreateRequest) (model.Created, error) {
	if request.Undelete != nil {
		return base.Undelete(ctx, d.Root, builtin.Disk, request)
	}
	handle, err := base.NewHandle(d.Root, builtin.Disk, request)
	if err != nil {
		return model.Created{}, err
	}
	v, err := d.volume(handle)
	if err != nil {
		return model.Created{}, err
	}
	size, err := v.checkExisting(request)
	if errors.Is(err, fs.ErrNotExist) {
		size, err = d.create(ctx, v, request)
	}
	if err != nil {
		return model.Created{}, err
	}
	return model.Created{Handle: handle, Size: size}, base.SyncDir(v.pool())
}

func (d Driver) create(ctx context.Context, v Volume, request driver.CreateRequest) (int64, error) {
	spec, err := specOf(request)
	if err != nil {
		return 0, err
	}
	if err := base.RefuseOtherClass(d.Root, builtin.Dir, v.Name); err != nil {
		return 0, err
	}
	if err := base.MakeParents(v.Path); err != nil {
		return 0, err
	}
	return spec.Size, v.Make(ctx, spec)
}

// Delete implements driver.Driver.
func (d Driver) Delete(ctx context.Context, request driver.DeleteRequest) error {
	v, err := d.volume(request.Handle)
	if err != nil {
		return err
	}
	if request.Trash != nil {
		if err := v.trash(ctx, request); err != nil {
			return err
		}
	}
	return v.Remove(ctx)
}

// Stage implements driver.Driver. A raw volume gets a device and no mount.
func (d Driver) Stage(ctx context.Context, request driver.MountRequest) error {
	v, err := d.volume(request.Volume.Handle)
	if err != nil {
		return err
	}
	options, err := base.MountOptions(base.Hardened(driver.MountRequest{Volume: request.Volume}))
	if err != nil {
		return err
	}
	if request.Volume.Block {
		return v.attachRaw(options.ReadOnly())
	}
	return v.Mount(ctx, request.StagingPath, request.Volume.FSType, options)
}

// Publish implements driver.Driver.
func (d Driver) Publish(_ context.Context, request driver.MountRequest) error {
	v, err := d.volume(request.Volume.Handle)
	if err != nil {
		return err
	}
	options, err := base.MountOptions(base.Hardened(request))
	if err != nil {
		return err
	}
	if request.Volume.Block {
		return v.bindDevice(request.TargetPath, options.ReadOnly())
	}
	return v.bindFilesystem(request.StagingPath, request.TargetPath, options)
}

// Unpublish implements driver.Driver. It flushes the volume, since the workload
// must learn of a lost write also if others keep the volume staged.
func (d Driver) Unpublish(ctx context.Context, request driver.UnmountRequest) error {
	// A failure to find the volume must not stop the unmount. The unstage flushes too, and
	// reports that failure.
	if v, err := d.volume(request.Handle); err == nil {
		if device, _ := v.deviceAt(request.Path); device != nil {
			v.flush(device, request.Path)
			_ = device.Close()
		}
	}
	return mount.Unmount(ctx, request.Path)
}

// Unstage implements driver.Driver. It succeeds only once the volume has no device.
func (d Driver) Unstage(ctx context.Context, request driver.UnmountRequest) error {
	v, err := d.volume(request.Handle)
	if err != nil {
		return err
	}
	return v.Unmount(ctx, request.Path)
}

// Sweep removes what killed calls have left, and renews the reserves of the volumes in
// use. A reserve can shrink where belay could not make a device of its own, as in some
// containers, since other devices let discards through.
func (d Driver) Sweep() {
	loop.Sweep()
	pools, _ := pool.All(d.Root) // the next sweep tries again
	for i, failure := range pool.ProbeAll(pools) {
		if failure != nil {
			continue
		}
		sweepTemps(pools[i].Dir(builtin.Disk))
		for _, handle := range attachedIn(pools[i], loop.Files()) {
			if v, err := d.volume(handle); err == nil {
				v.renewReserve()
			}
		}
	}
}
