package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/pool"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

// room asks the pool for that many bytes beside the image, and returns how many it has.
func (v Volume) room(need int64) (int64, error) { return v.Pool.Room(v.pool(), need) }

// full reports whether the pool refuses a write. Its figures cannot tell, since
// a loop device may use the part that is kept for root.
func full(dir string) bool {
	if free, err := pool.Free(dir); err != nil || free > 0 {
		return false
	}
	fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err == nil {
		err = unix.Fallocate(fd, 0, 0, mebibyte)
		_ = unix.Close(fd)
	}
	return outOfRoom(err) || errors.Is(err, unix.EOPNOTSUPP)
}

func outOfRoom(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func (v Volume) errFull() error {
	return base.Errorf(driver.Busy, "the pool %s is full, and this thin volume needs room there to recover: free some, and belay will go on", v.pool())
}

// printable rounds a size down. One of five digits would be printed rounded, and perhaps up.
func printable(size int64) int64 {
	size = size / mebibyte * mebibyte
	for unit := int64(gibibyte); size/unit >= 9; unit *= 1024 {
		size = size / unit * unit
	}
	return size
}

// errTooBig names a size that will still fit once belay has stored the request for it.
func (v Volume) errTooBig(spec Spec, free int64) error {
	fits := printable(free - pool.Headroom)
	const thin = `or use a class with the parameter preallocate: "false"`
	if fits < spec.format().minimum {
		return base.Errorf(driver.Rejected, "%s does not fit in the pool %s, which has no room for a volume: free some, %s",
			bytesize.Format(spec.Size), v.pool(), thin)
	}
	return base.Errorf(driver.Rejected, "%s does not fit in the pool %s, which has room for %s: free some room, or ask for less, %s",
		bytesize.Format(spec.Size), v.pool(), bytesize.Format(fits), thin)
}

// reserve gives an image all of its size, if that fits, and reports whether it has it.
func (v Volume) reserve(i image) (bool, error) {
	size, lacking, err := i.space()
	if err != nil || lacking == 0 {
		return err == nil, err
	}
	if v.mayBeMeantThin() {
		return false, nil
	}
	free, err := v.room(lacking)
	if err != nil || lacking > free {
		return false, err
	}
	err = i.allocate(size)
	if outOfRoom(err) || errors.Is(err, unix.EOPNOTSUPP) {
		return false, nil
	}
	return err == nil, err
}

// prepareForWrites reserves the image's size if it should and can, and reports whether the
// size is reserved. An image that stays thin gets its note now, while the pool may still
// have room for it.
func (v Volume) prepareForWrites(i image) (bool, error) {
	n, err := v.readNote()
	if err != nil {
		return false, err
	}
	if n.Thin {
		// A write that finds no room is lost, so the trash gives way now if the volume can then be filled.
		if _, lacking, err := i.space(); err == nil {
			_, _ = v.room(lacking) // a thin volume is mounted whatever room there is
		}
		return false, nil
	}
	reserved, err := v.reserve(i)
	if !reserved && n.Format == 0 {
		v.keepNote(n)
	}
	return reserved, err
}

// renewReserve is prepareForWrites for a volume that is in use. It ignores errors, since
// none may stop the volume.
func (v Volume) renewReserve() bool {
	image, err := openImage(v.Path, os.O_RDWR)
	if err != nil {
		return false
	}
	defer image.Close()
	if n, err := v.readNote(); err != nil || n.Thin {
		return false
	}
	reserved, _ := v.reserve(image) // one that fails is shown as thin
	return reserved
}
