package hostpath

import (
	"cmp"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// mountDevice mounts the filesystem that a device has. The device is not
// belay's, so it is never formatted.
func (d Driver) mountDevice(source *os.File, request driver.MountRequest, options mount.Options) error {
	if request.Volume.Attributes[builtin.AttrPropagation] == string(api.Bidirectional) {
		return base.Errorf(driver.Rejected, "%s is a device, so the host has no mount of it to be Bidirectional with: mount it, and name that path", source.Name())
	}
	if err := d.remember(source, true); err != nil {
		return err
	}
	device, err := mount.Reopen(source)
	if err != nil {
		return err
	}
	defer device.Close() // while it is open, its number cannot pass to another
	found, err := mount.FilesystemIn(device)
	if err != nil {
		return err
	}
	fsType := cmp.Or(request.Volume.FSType, found)
	if fsType == "" {
		return fmt.Errorf("%s holds no ext4 or XFS filesystem, and belay does not format a local device: "+
			"format it yourself, set fsType to what it holds, or use volumeMode Block", source.Name())
	}
	path, err := mount.RealPath(source)
	if err != nil {
		return err
	}
	if request.Volume.ReadOnly {
		options.Filesystem = append(options.Filesystem, "ro")
	}
	tree, err := mount.New(fsType, path, options)
	if err != nil {
		return fmt.Errorf("%w: check the device and its fsType; belay does not format a local device", err)
	}
	defer tree.Close()
	return tree.Attach(request.TargetPath)
}

// requireReadOnly is needed because a read-only mount of a device node does
// not stop writes to the device.
func requireReadOnly(source *os.File) error {
	device, err := mount.Reopen(source)
	if err != nil {
		return err
	}
	defer device.Close()
	readOnly, err := unix.IoctlGetUint32(int(device.Fd()), unix.BLKROGET)
	if err == nil && readOnly == 0 {
		return base.Errorf(driver.Failed,
			"no mount can make the writable device %s read-only: run blockdev --setro on it, or ask for it writable", source.Name())
	}
	return err
}
