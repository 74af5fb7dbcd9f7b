package testdriver

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// openLoop opens a loop device if the image backs it. After a reboot the device's
// name may be another's.
func openLoop(device, image string) *os.File {
	var stat unix.Stat_t
	if device == "" || unix.Stat(image, &stat) != nil {
		return nil
	}
	loop, err := os.Open(device)
	if err != nil {
		return nil
	}
	if info, err := unix.IoctlLoopGetStatus64(int(loop.Fd())); err == nil && info.Device == stat.Dev && info.Inode == stat.Ino {
		return loop
	}
	loop.Close()
	return nil
}

// attachLoop makes *device a loop device on the image, unless it is one already.
func attachLoop(device *string, image string, readOnly bool) error {
	if loop := openLoop(*device, image); loop != nil {
		return loop.Close()
	}
	access := os.O_RDWR
	if readOnly {
		access = os.O_RDONLY
	}
	backing, err := os.OpenFile(image, access, 0)
	if err != nil {
		return err
	}
	defer backing.Close()
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	// Another process may take the free device first.
	for range 100 {
		var number int
		number, err = unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			break
		}
		free := fmt.Sprint("/dev/loop", number)
		err = configureLoop(free, backing, access)
		if err == nil {
			*device = free
			return nil
		} else if !errors.Is(err, unix.EBUSY) {
			break
		}
	}
	return fmt.Errorf("attach %s to a loop device: %w", image, err)
}

func configureLoop(device string, backing *os.File, access int) error {
	loop, err := os.OpenFile(device, access, 0)
	if err != nil {
		return err
	}
	defer loop.Close()
	return unix.IoctlLoopConfigure(int(loop.Fd()), &unix.LoopConfig{Fd: uint32(backing.Fd())})
}

func detachLoop(device *string, image string) error {
	if loop := openLoop(*device, image); loop != nil {
		defer loop.Close()
		if err := unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_CLR_FD, 0); err != nil {
			return &os.PathError{Op: "detach", Path: *device, Err: err}
		}
	}
	*device = ""
	return nil
}
