package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Loops returns the loop devices whose backing files are beneath dir.
func Loops(dir string) []string {
	var devices []string
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, file := range files {
		if backing, err := os.ReadFile(file); err == nil && strings.HasPrefix(string(backing), dir+"/") {
			devices = append(devices, "/dev/"+strings.Split(file, "/")[3])
		}
	}
	return devices
}

// detachLoops is needed because loop devices outlive namespaces. The kernel
// detaches a busy one when its last user goes.
func detachLoops(dir string) error {
	var errs []error
	for _, device := range Loops(dir) {
		fd, err := unix.Open(device, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = errors.Join(unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0), unix.Close(fd))
		}
		if err != nil && !errors.Is(err, unix.ENXIO) {
			errs = append(errs, &os.PathError{Op: "detach", Path: device, Err: err})
		}
	}
	return errors.Join(errs...)
}
