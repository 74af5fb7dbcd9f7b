package loop

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

// Once a device is set to refuse discards, it refuses them for all its later users too,
// and that cannot be undone. So the setting is only given to a device that belay made for
// one image, and that device is removed afterwards. Such devices are numbered from the
// upper half of the range. The kernel hands those out last, and any belay can recognise
// one that was left behind.

// Tag names a device's purpose, in at most 63 bytes. The device's number derives
// from it, so the device is found whatever has become of its file.
type Tag string

// numbersPerTag is how many numbers are tried for a tag.
const numbersPerTag = 16

// firstOwn is half the number of devices that the kernel can have. Each takes a
// minor number for itself, and one for each partition that it may get.
var firstOwn = sync.OnceValue(func() int {
	text, _ := os.ReadFile("/sys/module/loop/parameters/max_part")
	partitions, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return 1 << 19 / (partitions + 1)
})

func own(index int) bool { return index >= firstOwn() }

func indexOf(device string) int {
	index, _ := strconv.Atoi(strings.TrimPrefix(device, "/dev/loop"))
	return index
}

func (t Tag) indexes() []int {
	indexes := make([]int, numbersPerTag)
	for i := range indexes {
		indexes[i] = firstOwn() + int((crc32.ChecksumIEEE([]byte(t))+uint32(i))%uint32(firstOwn()))
	}
	return indexes
}

// Paths lists the devices that the tag may have.
func (t Tag) Paths() []string {
	var paths []string
	for _, index := range t.indexes() {
		paths = append(paths, pathOf(index))
	}
	return paths
}

// Tag is empty unless the device was made for one.
func (d *Device) Tag() Tag {
	if !own(indexOf(d.Name())) {
		return ""
	}
	return Tag(unix.ByteSliceToString(d.status.File_name[:]))
}

// canMakeDevices is false in a container whose /dev is a copy, where a new
// device gets no node, or whose /sys is read-only.
func canMakeDevices() bool {
	dev, _, err := mounts.At("/dev/loop-control")
	return err == nil && dev.Type == "devtmpfs" && dev.Root == "/" && unix.Access("/sys/block", unix.W_OK) == nil
}

var firstSweep sync.Once

// attach returns nil if no device can be made.
func (t Tag) attach(image *os.File) (*Device, error) {
	if !canMakeDevices() {
		return nil, nil
	}
	control, err := openControl()
	if err != nil {
		return nil, err
	}
	defer control.Close()
	firstSweep.Do(Sweep)
	for _, index := range t.indexes() {
		_ = remove(control, index) // only one that was left behind can be removed
		if unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_ADD, index) != nil {
			continue
		}
		device, err := configure(index, image, t)
		if err == nil {
			return device, nil
		}
		_ = remove(control, index)
		// Another process may have taken the device, or swept it away.
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("attach %s to a loop device: %w", image.Name(), err)
		}
	}
	return nil, nil
}

// RefuseDiscards keeps the device from turning discards into holes in its image.
// It leaves alone a device that others will use later.
func (d *Device) RefuseDiscards() error {
	if d.Tag() == "" || !d.Discards() {
		return nil
	}
	return os.WriteFile(attribute(d.Name(), discardLimit), []byte("0"), 0)
}

const discardLimit = "queue/discard_max_bytes"

// Discards reports whether the device takes discards.
func (d *Device) Discards() bool {
	limit, _ := os.ReadFile(attribute(d.Name(), discardLimit))
	return string(limit) != "0\n"
}

// remove fails with EBUSY while the device is attached or open.
func remove(control *os.File, index int) error {
	return unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_REMOVE, index)
}

// UdevWait is how long to wait for udev, which opens a device for a moment after each
// change.
const UdevWait = 200 * time.Millisecond

// Remove removes a device that was made for a tag, unless it is attached. One
// that somebody keeps open waits for a Sweep.
func Remove(device string) {
	if !own(indexOf(device)) {
		return
	}
	control, err := openControl()
	if err != nil {
		return
	}
	defer control.Close()
	for pause := time.Millisecond; pause < UdevWait && File(device) == ""; pause *= 2 {
		if !errors.Is(remove(control, indexOf(device)), unix.EBUSY) {
			return
		}
		time.Sleep(pause)
	}
}

// Sweep removes the devices that were made for tags and are no longer attached,
// as after an unmount that was not belay's.
func Sweep() {
	entries, _ := os.ReadDir("/sys/block")
	for _, entry := range entries {
		Remove("/dev/" + entry.Name())
	}
}
