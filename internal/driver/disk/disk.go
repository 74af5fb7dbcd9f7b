// Package disk provides persistent volumes of a fixed size: image files on
// loop devices, holding ext4, XFS, or whatever a raw block user writes.
//
// Images are sparse unless their class says otherwise, so the root's filesystem
// can fill up before a volume does. Writes to the volume then fail with EIO.
package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/loop"
	"github.com/belay-storage/belay/internal/driver/mount"
)

// ParameterPreallocate is the class parameter that, set to "true", reserves an
// image's space when it is made. Trimming the volume gives the space back.
const ParameterPreallocate = "preallocate"

// Driver keeps its images beneath Root.
type Driver struct {
	base.Unimplemented
	Root string
}

func openImage(path string, flag int) (*os.File, error) {
	return os.OpenFile(path, flag|unix.O_NOFOLLOW, 0)
}

// findDevice returns the device of the image at path, or nil if either is missing.
func findDevice(path string) (*loop.Device, error) {
	image, err := openImage(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer image.Close()
	return loop.Find(image)
}

// Stage implements driver.Driver. A raw volume gets a device and no mount.
func (d Driver) Stage(_ context.Context, request driver.MountRequest) error {
	volume := request.Volume
	path, err := base.DataPath(d.Root, driver.Disk, volume.Handle)
	if err != nil {
		return err
	}
	options, err := mount.OptionsOf(driver.MountRequest{Volume: volume})
	if err != nil {
		return err
	}
	// A read-only filesystem still needs a writable device to replay its journal.
	flag := os.O_RDWR
	if volume.Block && options.ReadOnly() {
		flag = os.O_RDONLY
	}
	image, err := openImage(path, flag)
	if errors.Is(err, fs.ErrNotExist) {
		return base.Errorf(driver.NotFound, "the volume's image is missing from %s: restore it, or destroy the volume to start empty", path)
	}
	if err != nil {
		return err
	}
	defer image.Close()
	if staged, err := mount.On(request.StagingPath); err != nil {
		return err
	} else if staged != nil {
		return checkStaged(image, request.StagingPath)
	}
	fsType, err := checkKind(image, volume.Block, volume.FSType)
	if err != nil {
		return err
	}
	if fsType == "" && !volume.Block {
		return fmt.Errorf("%s has a damaged superblock, and belay has not changed it: %s", path, repairAdvice)
	}
	device, err := loop.Attach(image)
	if err != nil {
		return err
	}
	defer device.Close()
	switch {
	case !device.Whole() || device.ReadOnly() != (flag == os.O_RDONLY):
		return base.Errorf(driver.Busy, "%s is attached to %s with other settings: once it is free, run losetup -d %[2]s", path, device.Name())
	case volume.Block:
		return device.Keep()
	}
	if options.ReadOnly() {
		options.Filesystem = append(options.Filesystem, "ro")
	}
	tree, err := mount.New(fsType, device.Name(), options)
	if err != nil && driver.CodeOf(err) != driver.Rejected {
		return fmt.Errorf("%w: see dmesg; if the mount options are right and %s is damaged, %s", err, path, repairAdvice)
	}
	if err != nil {
		return err
	}
	defer tree.Close()
	return tree.Attach(request.StagingPath)
}

const repairAdvice = "copy it, then repair it with fsck.ext4 or xfs_repair"

// checkStaged fails unless the image's filesystem is mounted at the staging path.
func checkStaged(image *os.File, staging string) error {
	staged, err := mount.On(staging)
	if err != nil {
		return err
	}
	if staged == nil {
		return fmt.Errorf("the volume is not staged: nothing is mounted on %s", staging)
	}
	device, err := loop.Find(image, staged.Source)
	if err != nil {
		return err
	}
	if device != nil {
		defer device.Close()
		if device.Number == staged.Device {
			return nil
		}
	}
	return mount.Foreign(staged)
}

// Publish implements driver.Driver.
func (d Driver) Publish(_ context.Context, request driver.MountRequest) error {
	path, err := base.DataPath(d.Root, driver.Disk, request.Volume.Handle)
	if err != nil {
		return err
	}
	options, err := mount.OptionsOf(request)
	if err != nil {
		return err
	}
	image, err := openImage(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer image.Close()
	if request.Volume.Block {
		return publishDevice(image, request.TargetPath, options.ReadOnly())
	}
	// Held open, the staging mount cannot be unmounted between check and bind.
	staging, err := mount.Open(request.StagingPath, unix.O_DIRECTORY|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer staging.Close()
	if err := checkStaged(image, request.StagingPath); err != nil {
		return err
	}
	return mount.Bind(staging, request.TargetPath, options)
}

func publishDevice(image *os.File, target string, readOnly bool) error {
	device, err := loop.Find(image)
	if err != nil {
		return err
	}
	if device == nil {
		return fmt.Errorf("the volume is not staged: %s has no loop device", image.Name())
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

// Unpublish implements driver.Driver.
func (Driver) Unpublish(ctx context.Context, request driver.UnmountRequest) error {
	return mount.Unmount(ctx, request.Path)
}

// Unstage implements driver.Driver. It succeeds only once the image has no device.
func (d Driver) Unstage(ctx context.Context, request driver.UnmountRequest) error {
	path, err := base.DataPath(d.Root, driver.Disk, request.Handle)
	if err != nil {
		return err
	}
	if err := mount.Unmount(ctx, request.Path); err != nil {
		return err
	}
	image, err := openImage(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer image.Close()
	return detach(ctx, image)
}

// patience covers udev, which opens a device for a moment after each change.
const patience = 200 * time.Millisecond

// detach succeeds only when it has seen the image without a device, because the
// kernel accepts the request to detach one that is still in use.
func detach(ctx context.Context, image *os.File) error {
	for pause := time.Duration(0); ; pause = 2*pause + time.Millisecond {
		device, err := loop.Find(image)
		if device == nil {
			return err
		}
		if err := mount.RefuseBound(ctx, device.File); err != nil {
			return errors.Join(err, device.Close())
		}
		if err := device.Release(); err != nil && !errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("detach %s: %w", device.Name(), err)
		}
		if pause > patience/2 {
			return base.Errorf(driver.Busy, "%s is in use by %s", device.Name(), mount.UsersOfDevice(ctx, device.Number))
		}
		time.Sleep(pause)
	}
}
