package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// A volume's middle layer is a loop device.

// tag names the volume's loop device. It includes the root's inode, since roots in
// different containers can have the same path.
func (v Volume) tag() loop.Tag {
	var root unix.Stat_t
	_ = unix.Stat(v.Pool.Root, &root) // without its root, the volume has no image either
	return loop.Tag("belay-" + layout.Hash(fmt.Sprint(root.Dev, root.Ino), v.kernelPath()))
}

// kernelPath is the image's path as a loop device gives it.
func (v Volume) kernelPath() string { return filepath.Join(resolved(v.pool()), filepath.Base(v.Path)) }

func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// openDevice returns the image's device, attaching one if there is none.
func (v Volume) openDevice(i image, readOnly bool) (*loop.Device, error) {
	device, err := loop.Attach(i.File, v.tag())
	if err != nil {
		return nil, err
	}
	if !device.Whole() || device.ReadOnly() != readOnly {
		_ = device.Close()
		return nil, base.Errorf(driver.Busy, "%s is attached to %s with other settings: once it is free, run losetup -d %[2]s", v.Path, device.Name())
	}
	return device, nil
}

// closeDevice also removes the device, unless it is kept or mounted.
func closeDevice(device *loop.Device) {
	_ = device.Close()
	loop.Remove(device.Name())
}

// protectReserve makes the device refuse discards, which would give the image's reserved
// room back to the pool.
func protectReserve(device *loop.Device, reserved bool) error {
	if !reserved {
		return nil
	}
	return device.RefuseDiscards()
}

// findDevice returns the volume's device, or nil if it has none. That may show a
// file which is no longer the image. It tries the hinted paths first.
func (v Volume) findDevice(hints ...string) (*loop.Device, error) {
	image, err := openImage(v.Path, os.O_RDONLY)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err == nil {
		defer image.Close()
		if device, err := loop.Find(image.File, hints...); device != nil || err != nil {
			return device, err
		}
	}
	return v.displacedDevice(loop.Files())
}

// displacedDevice returns the device that was attached for the volume, if its
// file has been removed, replaced or moved since.
func (v Volume) displacedDevice(files map[string]string) (*loop.Device, error) {
	tag, path := v.tag(), v.kernelPath()
	suspects := slices.DeleteFunc(tag.Paths(), func(name string) bool { return files[name] == "" || files[name] == path })
	for name, file := range files {
		if file == path+loop.Deleted {
			suspects = append(suspects, name)
		}
	}
	for _, name := range suspects {
		device, err := loop.Open(name)
		if err != nil {
			return nil, err
		}
		if device == nil {
			continue
		}
		ours := device.Tag() == tag || device.Tag() == "" && loop.File(name) == path+loop.Deleted
		inPlace, err := device.Shows(v.Path)
		if ours && !inPlace && err == nil {
			return device, nil
		}
		if err := errors.Join(err, device.Close()); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// deviceAt is findDevice for a teardown at path.
func (v Volume) deviceAt(path string) (*loop.Device, error) {
	if mounted, _ := mount.On(path); mounted != nil { // it is only a hint
		return v.findDevice(mounted.Source)
	}
	return v.findDevice()
}

// checkInPlace fails, with the way to save the data, unless the device shows the
// image. The volume is mounted at the given path, if that is not empty.
func (v Volume) checkInPlace(device *loop.Device, mountedAt string) error {
	inPlace, err := device.Shows(v.Path)
	if inPlace || err != nil {
		return err
	}
	return errors.New(v.displacement(device.Name(), mountedAt).String())
}

func (v Volume) displacement(device, mountedAt string) Trouble {
	const code = "image-displaced"
	file := loop.File(device)
	if !strings.HasSuffix(file, loop.Deleted) {
		return Trouble{code, fmt.Sprintf("its image %s was moved while in use, and its writes go to %s", v.Path, file), "move that file back"}
	}
	save := "cp --sparse=always " + device + " FILE"
	if mountedAt != "" {
		save = "cp -a " + hostconf.Quote(mountedAt+"/.") + " DIRECTORY"
	}
	return Trouble{code, "its image " + v.Path + " was removed or replaced while in use, and the data lasts only until the volume is released",
		"save it now with `" + save + "`, then delete the workload"}
}

func (v Volume) refuseDisplaced() error {
	device, err := v.displacedDevice(loop.Files())
	if device == nil {
		return err
	}
	defer device.Close()
	return errors.New(v.displacement(device.Name(), "").String())
}

// Displaced says how to save the data if a volume's loop device no longer shows
// its image, and is otherwise empty. mountedAt is empty for a raw volume.
func (d Driver) Displaced(handle, device, mountedAt string) (string, error) {
	v, err := d.volumeReadOnly(handle)
	if err != nil {
		return "", err
	}
	if file := loop.File(device); file == "" || file == v.Path {
		return "", nil
	}
	if v.Pool.Check() != nil {
		return "", nil //nolint:nilerr // the image is in its place, on a disk that is not mounted just now
	}
	opened, err := loop.Open(device)
	if opened == nil {
		return "", err
	}
	defer opened.Close()
	inPlace, err := opened.Shows(v.Path)
	if inPlace || err != nil {
		return "", err
	}
	return v.displacement(device, mountedAt).String(), nil
}

func (v Volume) refuseAttached(ctx context.Context) error {
	device, err := v.findDevice()
	if device == nil {
		return err
	}
	_ = device.Close()
	return base.Errorf(driver.Busy, "%s is attached to %s, in use by %s: once it is free, run losetup -d %[2]s",
		v.Path, device.Name(), mount.UsersOfDevice(ctx, device.Number))
}

func (v Volume) detach(ctx context.Context, hints ...string) error {
	if err := detach(ctx, func() (*loop.Device, error) { return v.findDevice(hints...) }); err != nil {
		return err
	}
	for _, device := range v.tag().Paths() {
		loop.Remove(device)
	}
	return nil
}

// detach succeeds only once it has seen that the device is gone. The kernel reports
// success even for a device that is still in use.
func detach(ctx context.Context, find func() (*loop.Device, error)) error {
	for pause := time.Duration(0); ; pause = 2*pause + time.Millisecond {
		device, err := find()
		if device == nil {
			return err
		}
		if err := mount.RefuseBound(ctx, device.File); err != nil {
			return errors.Join(err, device.Close())
		}
		if err := device.Release(); err != nil && !errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("detach %s: %w", device.Name(), err)
		}
		if pause > loop.UdevWait/2 {
			return base.Errorf(driver.Busy, "%s is in use by %s", device.Name(), mount.UsersOfDevice(ctx, device.Number))
		}
		time.Sleep(pause)
	}
}
