package points

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// makeReadOnly makes a mount read-only for a driver that ignored the request. It changes
// nothing if anything else is wrong with the mount.
func (h *Host) makeReadOnly(ctx context.Context, expect node.Expectation) error {
	expect.ReadOnly = false
	p, sighting, err := h.examine(ctx, expect)
	if p == nil {
		return err
	}
	if p.mounted {
		err = replaceReadOnly(ctx, p)
	} else {
		p.close()
	}
	if err != nil {
		return fmt.Errorf("make the driver's mount read-only: %w", err)
	}
	if !sighting.Filesystem.Raw {
		return nil
	}
	if err := h.coverWithReadOnlyLoop(ctx, expect.Point); err != nil {
		return fmt.Errorf("the driver's device /dev/%s is writable: %w; run blockdev --setro /dev/%[1]s, or ask for the volume writable",
			deviceName(sighting.Filesystem.Device), err)
	}
	return nil
}

// replaceReadOnly puts a read-only bind in a mount's place, and closes p. A change
// of flags would reach none of the mount's copies in other namespaces. The bind is
// also no peer of its source, so what is stacked on it shows nowhere else.
func replaceReadOnly(ctx context.Context, p *pinned) error {
	volume := os.NewFile(uintptr(p.fd), p.path)
	tree, err := mount.Clone(volume, mount.Options{Set: unix.MOUNT_ATTR_RDONLY})
	_ = volume.Close()
	if err != nil {
		return err
	}
	defer tree.Close()
	if err := unmountTop(ctx, p.mount); err != nil {
		return err
	}
	return tree.Cover(p.path)
}

// readOnlyLoopName is stored in the status of a point's read-only loop device, so that the
// device can be found again.
func (h *Host) readOnlyLoopName(point layout.Point) string {
	return "belay-ro-" + layout.Hash(point.Dir(h.root))
}

// coverWithReadOnlyLoop covers a raw target with a read-only loop device that shows the
// same bytes. A read-only mount does not stop writes to a device, and making the device
// itself read-only would stop other workloads' writes too.
func (h *Host) coverWithReadOnlyLoop(ctx context.Context, point layout.Point) error {
	if err := h.dropReadOnlyLoop(ctx, point); err != nil {
		return err
	}
	path := point.Mount(h.root)
	volume, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer volume.Close()
	device, err := loop.AttachNew(volume)
	if err != nil {
		return err
	}
	defer device.Close()
	// One call names the device and keeps it, so a kill leaves none that cannot be found.
	status := unix.LoopInfo64{Flags: unix.LO_FLAGS_READ_ONLY}
	copy(status.File_name[:], h.readOnlyLoopName(point))
	if err := unix.IoctlLoopSetStatus64(int(device.Fd()), &status); err != nil {
		return err
	}
	tree, err := mount.Clone(device.File, mount.Options{Set: unix.MOUNT_ATTR_RDONLY})
	if err != nil {
		return err
	}
	defer tree.Close()
	return tree.Cover(path)
}

// dropReadOnlyLoop succeeds only once the point has no read-only loop device, since that
// keeps the driver's device open.
func (h *Host) dropReadOnlyLoop(ctx context.Context, point layout.Point) error {
	path := point.Mount(h.root)
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE, &stat)
	if point.Target == "" || err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return nil
	}
	for pause := time.Millisecond; ; pause *= 2 {
		cover := h.findReadOnlyLoop(point)
		if cover == nil {
			return nil
		}
		device, _ := rawVolumeAt(cover.Name())
		if err := releaseReadOnlyLoop(ctx, cover, device, path); err != nil {
			return err
		}
		if pause > loop.UdevWait/2 {
			return busy(fmt.Sprintf("%s is in use by %s", cover.Name(), mount.UsersOfDevice(ctx, device.Device)))
		}
		time.Sleep(pause)
	}
}

func releaseReadOnlyLoop(ctx context.Context, cover *os.File, device node.Filesystem, path string) error {
	defer cover.Close()
	if top, ok := rawVolumeAt(path); ok && top == device {
		mounted, err := mount.On(path)
		if mounted != nil {
			err = unmountTop(ctx, *mounted)
		}
		if err != nil {
			return err
		}
	}
	if err := mount.RefuseBound(ctx, cover); err != nil {
		return err
	}
	// The kernel detaches it when its last user has gone.
	if err := unix.IoctlSetInt(int(cover.Fd()), unix.LOOP_CLR_FD, 0); !errors.Is(err, unix.ENXIO) {
		return err
	}
	return nil
}

// findReadOnlyLoop asks only the likely devices, since each can wait on its file's
// filesystem.
func (h *Host) findReadOnlyLoop(point layout.Point) *os.File {
	for path, file := range loop.Files() {
		// A bind that has outlived its namespace has no path.
		if file != "/" && !strings.Contains(file, point.Dir("")) {
			continue
		}
		device, err := os.Open(path)
		if err != nil {
			continue
		}
		status, err := unix.IoctlLoopGetStatus64(int(device.Fd()))
		if err == nil && unix.ByteSliceToString(status.File_name[:]) == h.readOnlyLoopName(point) {
			return device
		}
		_ = device.Close()
	}
	return nil
}
