package points

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const sysDevices = "/sys/dev/block"

func deviceNumber(device uint64) string {
	return fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device))
}

// onDisk reports whether a filesystem's number is that of a block device.
func onDisk(device uint64) bool { return unix.Major(device) != 0 }

// attribute returns what sysfs says of a block device, which is not asked itself.
func attribute(device uint64, name string) string {
	fd, err := unix.Open(sysDevices+"/"+deviceNumber(device)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var value [512]byte
	n, _ := unix.Read(fd, value[:])
	return strings.TrimSpace(string(value[:max(n, 0)]))
}

// diskSeq is zero for what is not a block device, and before Linux 5.15.
func diskSeq(device uint64) uint64 {
	if !onDisk(device) {
		return 0
	}
	text := attribute(device, "diskseq")
	if text == "" {
		text = attribute(device, "../diskseq") // a partition has its disk's
	}
	seq, _ := strconv.ParseUint(text, 10, 64)
	return seq
}

// deviceName returns the name of a device's node in /dev, if it still exists.
func deviceName(device uint64) string {
	for line := range strings.Lines(attribute(device, "uevent")) {
		if name, ok := strings.CutPrefix(line, "DEVNAME="); ok {
			return strings.TrimSpace(name)
		}
	}
	return ""
}

// removed reports that the kernel has no block device of that number.
func removed(device uint64) bool {
	_, noSysfs := os.Lstat(sysDevices)
	_, err := os.Lstat(sysDevices + "/" + deviceNumber(device))
	return noSysfs == nil && errors.Is(err, fs.ErrNotExist)
}

// gone reports a device that has been removed or has no medium.
func gone(device uint64) bool { return removed(device) || attribute(device, "size") == "0" }

// checkUnclaimed fails while a device is mounted, whether or not any table
// shows the mount, or while something is stacked on it.
func checkUnclaimed(device uint64) error {
	name := deviceName(device)
	if name == "" {
		return busy(fmt.Sprintf("cannot tell whether device %s is in use, since %s does not list it; mount /sys", deviceNumber(device), sysDevices))
	}
	path := "/dev/" + name
	if node, ok := rawVolumeAt(path); !ok || node.Device != device {
		return nil
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_EXCL|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	switch {
	case err == nil:
		return unix.Close(fd)
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENXIO), errors.Is(err, unix.ENODEV), errors.Is(err, unix.ENOMEDIUM):
		return nil
	case errors.Is(err, unix.EBUSY):
		return errClaimed
	default:
		return busy(fmt.Sprintf("cannot tell whether %s is in use: %v", path, err))
	}
}

var errClaimed = errors.New("the device is claimed")
