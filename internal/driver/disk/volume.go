package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// Volume puts the layers of one image together, and takes them apart. Its
// methods can be repeated, and must not overlap.
type Volume struct {
	Pool pool.Pool
	// Name is what messages call the volume.
	Name string
	// Path is the image's. Its directory, which messages call the pool, must exist.
	Path string
}

func (v Volume) pool() string { return filepath.Dir(v.Path) }

// Mount mounts the image's filesystem at target. An empty fsType takes any.
func (v Volume) Mount(ctx context.Context, target, fsType string, options mount.Options) error {
	mounted, err := mount.On(target)
	if err != nil {
		return err
	}
	if mounted != nil {
		return v.confirm(target)
	}
	// A read-only filesystem still needs a writable device to replay its journal.
	image, err := v.openImage(os.O_RDWR)
	if err != nil {
		return err
	}
	defer image.Close()
	kind, err := image.checkKind(false, fsType)
	if err != nil {
		return err
	}
	if kind == "" {
		return fmt.Errorf("%s has a damaged superblock, and belay has not changed it: run %s", v.Path, v.repairCommand())
	}
	reserved, err := v.prepareForWrites(image)
	if err != nil {
		return err
	}
	if err := v.checkMountable(image, kind, reserved); err != nil {
		return err
	}
	device, err := v.openDevice(image, false)
	if err != nil {
		return err
	}
	defer closeDevice(device)
	if err := v.mountFilesystem(ctx, filesystem{kind, device}, target, options, reserved); err != nil {
		return err
	}
	if device.Tag() == "" {
		return nil
	}
	// The device is set to refuse discards only now that the mount keeps it attached.
	// Otherwise a kill could leave a free device with that setting.
	return errors.Join(device.LetGo(), protectReserve(device, reserved))
}

func (v Volume) mountFilesystem(ctx context.Context, f filesystem, target string, options mount.Options, reserved bool) error {
	if err := v.settleGrowth(ctx, f); err != nil {
		return err
	}
	if err := v.preen(ctx, f); err != nil {
		return err
	}
	if err := v.growBeforeMount(ctx, f, options); err != nil {
		return err
	}
	if !reserved && !slices.Contains(options.Filesystem, "nodiscard") {
		options.Filesystem = append(options.Filesystem, "discard")
	}
	tree, err := f.open(options)
	switch {
	case err == nil:
		defer tree.Close()
		return tree.Attach(target)
	case driver.CodeOf(err) == driver.Rejected:
		return err
	case !reserved && full(v.pool()):
		return v.errFull()
	default:
		return fmt.Errorf("%w: see dmesg; if the mount options are right, run %s", err, v.repairCommand())
	}
}

// confirm is Mount for a target that has a mount already. It completes what a
// kill may have cut short, and disturbs nothing.
func (v Volume) confirm(target string) error {
	device, err := v.mountedAt(target)
	if err != nil {
		return err
	}
	defer device.Close()
	return protectReserve(device, v.renewReserve())
}

// mountedAt fails unless the image's filesystem is mounted at the path.
func (v Volume) mountedAt(path string) (*loop.Device, error) {
	mounted, err := mount.On(path)
	if err != nil {
		return nil, err
	}
	if mounted == nil {
		return nil, fmt.Errorf("the volume is not staged: nothing is mounted on %s", path)
	}
	device, err := v.findDevice(mounted.Source)
	if err != nil {
		return nil, err
	}
	if device == nil {
		return nil, mount.Foreign(mounted)
	}
	err = v.checkInPlace(device, path)
	if device.Number != mounted.Device {
		err = mount.Foreign(mounted)
	}
	if err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return device, nil
}

func (v Volume) attachRaw(readOnly bool) error {
	if err := v.refuseDisplaced(); err != nil {
		return err
	}
	flag := os.O_RDWR
	if readOnly {
		flag = os.O_RDONLY
	}
	image, err := v.openImage(flag)
	if err != nil {
		return err
	}
	defer image.Close()
	if _, err := image.checkKind(true, ""); err != nil {
		return err
	}
	reserved := false
	if !readOnly {
		reserved, err = v.prepareForWrites(image)
	}
	if err != nil {
		return err
	}
	device, err := v.openDevice(image, readOnly)
	if err != nil {
		return err
	}
	defer closeDevice(device)
	if err := device.Keep(); err != nil {
		return err
	}
	return protectReserve(device, reserved)
}

func (v Volume) bindFilesystem(staging, target string, options mount.Options) error {
	// Held open, the staging mount cannot be unmounted between check and bind.
	source, err := mount.Open(staging, unix.O_DIRECTORY|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer source.Close()
	device, err := v.mountedAt(staging)
	if err != nil {
		return err
	}
	defer device.Close()
	return mount.Bind(source, target, options)
}

// stagedRaw is mountedAt for a raw volume: it fails unless the image has its device.
func (v Volume) stagedRaw() (*loop.Device, error) {
	device, err := v.findDevice()
	if err != nil {
		return nil, err
	}
	if device == nil {
		return nil, fmt.Errorf("the volume is not staged: %s has no loop device", v.Path)
	}
	if err := v.checkInPlace(device, ""); err != nil {
		_ = device.Close()
		return nil, err
	}
	return device, nil
}

func (v Volume) bindDevice(target string, readOnly bool) error {
	device, err := v.stagedRaw()
	if err != nil {
		return err
	}
	defer device.Close()
	var options mount.Options
	if readOnly {
		// A read-only mount of a device node does not stop writes to the device.
		if !device.ReadOnly() {
			return base.Errorf(driver.Rejected,
				"a raw block disk is read-only for all its users or for none: make the volume itself read-only, or ask for it writable")
		}
		options.Set = unix.MOUNT_ATTR_RDONLY
	}
	return mount.Bind(device.File, target, options)
}

// Unmount undoes Mount, and succeeds only once the volume has no device. A write
// that did not reach the image is put on record, and is no error: nothing could
// bring it back, and the release must finish.
func (v Volume) Unmount(ctx context.Context, target string) error {
	device, err := v.deviceAt(target)
	if err != nil {
		return err
	}
	if device == nil {
		if err := mount.Unmount(ctx, target); err != nil {
			return err
		}
		return v.detach(ctx)
	}
	v.flush(device, target)
	if device.Tag() != "" && !device.Discards() {
		// A kill must leave the device attached, where no other program is given it.
		err = device.Keep()
	}
	if err == nil {
		err = mount.Unmount(ctx, target)
	}
	if err == nil {
		v.flush(device, "") // the unmount has written too
	}
	if err := errors.Join(err, device.Close()); err != nil {
		return err
	}
	return v.detach(ctx, device.Name())
}

// trash moves the image to the trash, unless it is in use. Remove then deletes what is left.
func (v Volume) trash(ctx context.Context, request driver.DeleteRequest) error {
	if err := v.refuseAttached(ctx); err != nil {
		return err
	}
	return base.Trash(ctx, v.Pool.Root, request, v.Path, append(v.copies(), v.Path+rawSuffix, v.Path+noteSuffix)...)
}

// Remove deletes the image and the copies that repairs kept, unless it is in use.
func (v Volume) Remove(ctx context.Context) error {
	if err := v.refuseAttached(ctx); err != nil {
		return err
	}
	sweepTemps(v.pool())
	for _, path := range append(v.copies(), v.Path, v.Path+rawSuffix, v.Path+noteSuffix) {
		if err := unix.Unlink(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return &fs.PathError{Op: "remove", Path: path, Err: err}
		}
		if err := base.SyncDir(v.pool()); err != nil {
			return err
		}
	}
	unsaved.Delete(v.Path)
	return nil
}
