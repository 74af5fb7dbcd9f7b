package loop

import (
	"io"
	"io/fs"

	"golang.org/x/sys/unix"
)

// Grow makes the device as large as its image now is, and returns that size.
func (d *Device) Grow() (int64, error) {
	if err := unix.IoctlSetInt(int(d.Fd()), unix.LOOP_SET_CAPACITY, 0); err != nil {
		return 0, &fs.PathError{Op: "resize", Path: d.Name(), Err: err}
	}
	return d.Size()
}

// Size returns how much of its image the device shows.
func (d *Device) Size() (int64, error) { return d.Seek(0, io.SeekEnd) }
