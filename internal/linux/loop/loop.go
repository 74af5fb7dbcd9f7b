// Package loop attaches an image to a loop device, and never to two: each would
// have a page cache of its own, and together they would ruin the filesystem.
//
// It remembers no device number. A device is known by the file behind it, and
// is kept open from then on, because an open one cannot be detached or reused.
package loop

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/oserr"
)

var devicePath = regexp.MustCompile(`^/dev/loop\d+$`)

// Device is an open loop device. Its Name is its path.
type Device struct {
	*os.File
	Number uint64
	status *unix.LoopInfo64
}

// ReadOnly reports whether the kernel refuses writes to the device.
func (d *Device) ReadOnly() bool { return d.status.Flags&unix.LO_FLAGS_READ_ONLY != 0 }

// Whole reports whether the device shows all of its image.
func (d *Device) Whole() bool { return d.status.Offset == 0 && d.status.Sizelimit == 0 }

// Keep makes the device stay attached when its last user closes it.
func (d *Device) Keep() error { return d.setFlags(d.status.Flags &^ unix.LO_FLAGS_AUTOCLEAR) }

// LetGo undoes Keep.
func (d *Device) LetGo() error { return d.setFlags(d.status.Flags | unix.LO_FLAGS_AUTOCLEAR) }

func (d *Device) setFlags(flags uint32) error {
	if flags == d.status.Flags {
		return nil
	}
	d.status.Flags = flags
	return unix.IoctlLoopSetStatus64(int(d.Fd()), d.status)
}

// Shows reports whether the file at path is the one behind the device.
func (d *Device) Shows(path string) (bool, error) {
	var stat unix.Stat_t
	err := unix.Lstat(path, &stat)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return false, nil
	}
	if err != nil {
		return false, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return d.shows(stat), nil
}

func (d *Device) shows(image unix.Stat_t) bool {
	return d.status.Device == image.Dev && d.status.Inode == image.Ino
}

// Mounted reports whether a filesystem is mounted from the device, in any
// namespace or in none.
func (d *Device) Mounted() (bool, error) {
	exclusive, err := os.OpenFile(d.Name(), os.O_RDONLY|unix.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, exclusive.Close()
}

// Release closes the device, and has the kernel detach it when its last user
// has gone. Only Find tells whether that has happened. While a filesystem is
// mounted from the device, it fails with EBUSY and changes nothing.
func (d *Device) Release() error {
	defer d.Close()
	exclusive, err := os.OpenFile(d.Name(), os.O_RDONLY|unix.O_EXCL, 0)
	if err == nil {
		err = errors.Join(exclusive.Close(), unix.IoctlSetInt(int(d.Fd()), unix.LOOP_CLR_FD, 0))
	}
	if errors.Is(err, unix.ENXIO) { // it is being detached already
		return nil
	}
	return err
}

// Attach returns the image's device, attaching one if there is none. A new one
// is read-only if the image was opened so. Unless it is kept, it detaches itself
// when it is neither open nor mounted. It is made for the tag, where the host
// lets devices be made.
func Attach(image *os.File, tag Tag) (*Device, error) {
	// The lock belongs to the open file, which the device takes over. So it prevents a
	// concurrent attach, and lasts exactly as long as the attachment.
	locked := unix.Flock(int(image.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if device, err := Find(image); device != nil || err != nil {
		return device, err
	}
	if locked != nil {
		return nil, oserr.Busyf("cannot lock %s, which another process may be attaching: %v", image.Name(), locked)
	}
	if device, err := tag.attach(image); device != nil || err != nil {
		return device, err
	}
	return AttachNew(image)
}

// allocating keeps this process's attaches from racing for one free device.
var allocating sync.Mutex

// AttachNew attaches a file that has no device to any device that is free.
func AttachNew(image *os.File) (*Device, error) {
	control, err := openControl()
	if err != nil {
		return nil, err
	}
	defer control.Close()
	allocating.Lock()
	defer allocating.Unlock()
	for range 100 { // other programs take free devices too
		var index int
		index, err = unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			break
		}
		if own(index) { // it may have a setting of its last user's
			err = errors.Join(unix.EBUSY, remove(control, index))
			continue
		}
		var device *Device
		device, err = configure(index, image, "")
		if err == nil {
			return device, nil
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			break
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: in a container, bind the host's /dev so that new devices appear", err)
	}
	return nil, fmt.Errorf("attach %s to a loop device: %w", image.Name(), err)
}

func openControl() (*os.File, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, fmt.Errorf("%w: class disk needs root and the loop module; class dir needs neither", err)
	}
	return control, nil
}

func pathOf(index int) string { return "/dev/loop" + strconv.Itoa(index) }

func configure(index int, image *os.File, tag Tag) (*Device, error) {
	file, err := os.OpenFile(pathOf(index), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	copy(config.Info.File_name[:], tag)
	if err := unix.IoctlLoopConfigure(int(file.Fd()), &config); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return describe(file)
}

// Open opens the attached device at path. It returns nil if there is none.
func Open(path string) (*Device, error) {
	if !devicePath.MatchString(path) {
		return nil, nil
	}
	var device *Device
	file, err := os.Open(path)
	if err == nil {
		device, err = describe(file)
	}
	if errors.Is(err, unix.ENXIO) || errors.Is(err, fs.ErrNotExist) && !exists(path) { // detached or removed meanwhile
		return nil, nil
	}
	return device, err
}

// exists asks the kernel, since a container's /dev may lack a device's node.
func exists(path string) bool {
	_, err := os.Lstat(attribute(path, "loop"))
	return !errors.Is(err, fs.ErrNotExist)
}

// describe makes a Device of an open file, and closes the file if that fails.
func describe(file *os.File) (*Device, error) {
	var stat unix.Stat_t
	status, err := unix.IoctlLoopGetStatus64(int(file.Fd()))
	err = errors.Join(err, unix.Fstat(int(file.Fd()), &stat))
	if err != nil {
		return nil, errors.Join(&fs.PathError{Op: "examine", Path: file.Name(), Err: err}, file.Close())
	}
	return &Device{File: file, Number: stat.Rdev, status: status}, nil
}

// Find returns the device that the image is attached to, by whomever and under
// whatever name, or nil if there is none. It tries the hinted paths first.
func Find(image *os.File, hints ...string) (*Device, error) {
	if onlyOpener(image) {
		return nil, nil
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(image.Fd()), &stat); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: image.Name(), Err: err}
	}
	if device, _ := search(hints, stat); device != nil {
		return device, nil
	}
	paths, err := attached(filepath.Base(image.Name()))
	if err != nil {
		return nil, err
	}
	return search(paths, stat)
}

func search(paths []string, image unix.Stat_t) (*Device, error) {
	var unknown error
	for _, path := range paths {
		switch device, err := Open(path); {
		case err != nil:
			unknown = fmt.Errorf("cannot tell whether the image is attached: %w", err)
		case device == nil:
		case device.shows(image):
			return device, nil
		default:
			_ = device.Close()
		}
	}
	return nil, unknown
}

// onlyOpener reports whether nothing else has the image open, which makes a search for its
// device unnecessary. The kernel grants a write lease only in that case, and a loop device
// keeps its image open.
func onlyOpener(image *os.File) bool {
	if _, err := unix.FcntlInt(image.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return false
	}
	_, _ = unix.FcntlInt(image.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // cannot fail for its holder
	return true
}

// attached lists the devices in use, starting with those whose file has that name. Asking
// a device about its file waits on that file's filesystem, so other programs' devices are
// asked last.
func attached(name string) ([]string, error) {
	entries, err := os.ReadDir("/sys/block")
	if err != nil {
		return nil, fmt.Errorf("list loop devices: %w", err)
	}
	var likely, others []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "loop") {
			continue
		}
		switch backing, err := os.ReadFile("/sys/block/" + entry.Name() + "/loop/backing_file"); {
		case errors.Is(err, fs.ErrNotExist):
		case strings.HasSuffix(string(backing), "/"+name+"\n"):
			likely = append(likely, "/dev/"+entry.Name())
		default:
			others = append(others, "/dev/"+entry.Name())
		}
	}
	return append(likely, others...), nil
}
