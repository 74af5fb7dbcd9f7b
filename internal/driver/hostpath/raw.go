package hostpath

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/mounts"
)

// nameFiles are where sysfs gives the name that a disk keeps wherever it is attached.
var nameFiles = []string{"dm/uuid", "md/uuid", "wwid", "device/wwid", "serial", "device/serial", "device/cid", "dm/name"}

func errNoDevice(path string) error {
	return fmt.Errorf("%s is not a block device now; attach the new disk first", path)
}

func attribute(dir, name string) string {
	value, _ := os.ReadFile(filepath.Join(dir, name)) // most disks lack most of them
	return strings.Join(strings.Fields(string(value)), " ")
}

// rememberRaw records which disk a device is the first time that its path is published.
// Later it refuses any other.
func (d Driver) rememberRaw(path string, device *os.File) error {
	found, err := identifyRaw(device)
	if err != nil {
		return err
	}
	return recognise(d.guard.root, path, found, true)
}

// leadsElsewhere reports whether a published target now leads to another disk than the
// path's. The bind of a device node holds only a number, which can pass to another disk.
func (d Driver) leadsElsewhere(m mounts.Mount, path string, request driver.MountRequest) bool {
	// Any other mount may hang when it is asked what it is.
	if !request.Volume.Block && m.Type != "devtmpfs" {
		return false
	}
	device, err := mount.Open(request.TargetPath, 0)
	if err != nil {
		return false
	}
	defer device.Close()
	return driver.CodeOf(d.rememberRaw(path, device)) == driver.Busy
}

func identifyRawAt(path string) (Identity, error) {
	device, err := mount.Open(path, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return Identity{}, errNoDevice(path)
	}
	if err != nil {
		return Identity{}, err
	}
	defer device.Close()
	return identifyRaw(device)
}

// identifyRaw describes a block device by what the kernel knows of it.
func identifyRaw(device *os.File) (Identity, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(device.Fd()), &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return Identity{}, errors.Join(errNoDevice(device.Name()), err)
	}
	const devices = "/sys/dev/block"
	if _, err := os.Stat(devices); err != nil {
		return Identity{}, fmt.Errorf("cannot tell which disk %s is: %w; mount /sys", device.Name(), err)
	}
	dir, err := filepath.EvalSymlinks(fmt.Sprintf("%s/%d:%d", devices, unix.Major(stat.Rdev), unix.Minor(stat.Rdev)))
	if err != nil || attribute(dir, "size") == "0" {
		return Identity{}, base.Errorf(driver.Busy, "%s has no disk behind it: attach the disk, and belay will go on", device.Name())
	}
	start := attribute(dir, "start")
	if start != "" {
		dir = filepath.Dir(dir)
	}
	id, err := identifyDisk(dir, device)
	if start != "" {
		id.Disk += ", partition at sector " + start
	}
	return id, err
}

// identifyDisk is given the directory of a whole disk in sysfs.
func identifyDisk(dir string, device *os.File) (Identity, error) {
	id := Identity{Type: "raw"}
	for _, file := range nameFiles {
		if name := attribute(dir, file); name != "" {
			id.Disk = filepath.Base(file) + " " + name
			return id, nil
		}
	}
	if image := attribute(dir, "loop/backing_file"); image != "" {
		loop, err := mount.Reopen(device)
		if err != nil {
			return id, err
		}
		defer loop.Close()
		status, err := unix.IoctlLoopGetStatus64(int(loop.Fd()))
		if err != nil {
			return id, &fs.PathError{Op: "examine", Path: device.Name(), Err: err}
		}
		// The directories on the image's path differ from one namespace to the next.
		id.Disk = fmt.Sprintf("image %s, inode %d, offset %d", filepath.Base(image), status.Inode, status.Offset)
		return id, nil
	}
	// Neither the disk's name nor its virtio or SCSI number lasts, but its slot on the bus does.
	slot := strings.TrimPrefix(filepath.Dir(dir), "/sys/devices/")
	for _, numbered := range []string{"/virtio", "/host", "/nvme"} {
		if i := strings.LastIndex(slot, numbered); i >= 0 {
			slot = slot[:i]
		}
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	id.Disk = fmt.Sprintf("no serial number, %s sectors, at %s", attribute(dir, "size"), slot)
	id.Boot, id.DiskSeq = strings.TrimSpace(string(boot)), attribute(dir, "diskseq")
	return id, err
}
