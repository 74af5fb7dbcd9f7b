package disk

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// A volume grows from the bottom up: its image, its device, its filesystem. Each layer
// works while it is smaller than the one beneath, and each mount catches up. So nothing
// needs undoing after a kill, but for the one case in offline.go.

// Expand implements driver.Expander. It grows the image.
func (d Driver) Expand(_ context.Context, request driver.ExpandRequest) (model.Expanded, error) {
	v, err := d.volume(request.Volume.Handle)
	if err != nil {
		return model.Expanded{}, err
	}
	size, err := v.growImage(request.Size, request.KeepTrash)
	return model.Expanded{Size: size, OnNode: true}, err
}

// growImage returns the image's size, which is at least the one that was asked for.
func (v Volume) growImage(asked int64, keepTrash bool) (int64, error) {
	if asked > math.MaxInt64-blockSize {
		return 0, v.errTooLarge(asked)
	}
	size := (asked + blockSize - 1) / blockSize * blockSize
	image, err := v.openImage(os.O_RDWR)
	if err != nil {
		return 0, err
	}
	defer image.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(image.Fd()), &stat); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: v.Path, Err: err}
	}
	if size <= stat.Size {
		return stat.Size, image.Sync() // whoever grew it may have been killed before this
	}
	// The room is reserved beyond the image's end, and the size then changes in one call.
	err = v.reserveMore(image, stat, size, keepTrash)
	if err == nil {
		err = image.Truncate(size)
	}
	if errors.Is(err, unix.EFBIG) {
		err = v.errTooLarge(size)
	}
	if err != nil {
		// This gives back whatever was reserved beyond the end.
		return 0, errors.Join(err, image.Truncate(stat.Size))
	}
	return size, image.Sync()
}

// reserveMore reserves the room between an image's end and a larger size.
func (v Volume) reserveMore(i image, stat unix.Stat_t, size int64, keepTrash bool) error {
	n, err := v.readNote()
	if err != nil {
		return err
	}
	need := size - stat.Size
	if n.Thin {
		need = mebibyte // for the filesystem's own new blocks
	}
	// A call that was killed may have reserved some of it.
	spare := max(0, stat.Blocks*512-stat.Size)
	free, err := pool.Free(v.pool())
	if !keepTrash {
		free, err = v.room(max(0, need-spare))
	}
	switch {
	case err != nil:
		return err
	case n.Thin && full(v.pool()):
		return base.Errorf(driver.Exhausted, "the pool %s is full, and a thin volume needs room there to grow: free some", v.pool())
	case n.Thin:
		return nil
	case need-spare > free:
		return v.errNoRoom(stat.Size, size, free)
	}
	switch err := i.allocateBeyond(stat.Size, size); {
	case outOfRoom(err): // something else has taken the room meanwhile, or there is a quota
		return base.Errorf(driver.Exhausted, "the pool %s did not give the %s more that it needs: free some room, or ask for less",
			v.pool(), bytesize.Format(need))
	case errors.Is(err, unix.EOPNOTSUPP) && holes(stat) > 0:
		return nil // the pool cannot reserve, so the volume was thin already, and is shown so
	case errors.Is(err, unix.EOPNOTSUPP):
		return base.Errorf(driver.Rejected, "the filesystem of the pool %s cannot reserve room: copy the data to a larger volume", v.pool())
	default:
		return err
	}
}

// allocateBeyond reserves room past the image's end, and leaves its size as it is.
func (i image) allocateBeyond(end, size int64) error {
	for {
		switch err := unix.Fallocate(int(i.Fd()), unix.FALLOC_FL_KEEP_SIZE, end, size-end); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return &fs.PathError{Op: "reserve room for", Path: i.Name(), Err: err}
		default:
			return nil
		}
	}
}

// errNoRoom names a size that will still fit once belay has stored the request for it.
func (v Volume) errNoRoom(old, size, free int64) error {
	advice := "free some room there"
	if fits := printable(old + free - pool.Headroom); fits > old {
		advice += ", or ask for at most " + bytesize.Format(fits)
	}
	return base.Errorf(driver.Exhausted, "%s more does not fit in the pool %s, which has %s to give: %s",
		bytesize.Format(size-old), v.pool(), bytesize.Format(max(0, free)), advice)
}

func (v Volume) errTooLarge(size int64) error {
	return base.Errorf(driver.Rejected, "%s is more than a file in %s can hold: ask for less", bytesize.Format(size), v.pool())
}

// ExpandOnNode implements driver.NodeExpander. It grows the device and the filesystem.
func (d Driver) ExpandOnNode(_ context.Context, request driver.ExpandOnNodeRequest) error {
	v, err := d.volume(request.Volume.Handle)
	if err != nil {
		return err
	}
	if request.Volume.Block {
		return v.growRaw()
	}
	return v.growMounted(request.StagingPath)
}

func (v Volume) growRaw() error {
	device, err := v.stagedRaw()
	if err != nil {
		return err
	}
	defer device.Close()
	_, err = device.Grow()
	return err
}

func (v Volume) growMounted(path string) error {
	// Held open, the mount cannot be replaced between the check and the growth.
	top, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer top.Close()
	device, err := v.mountedAt(path)
	if err != nil {
		return err
	}
	defer device.Close()
	kind, err := mount.FilesystemIn(device.File)
	if err != nil {
		return err
	}
	size, err := device.Grow()
	if err != nil {
		return err
	}
	err = filesystem{kind, device}.grow(top, size)
	v.renewReserve() // the device turns the zeros of new metadata into holes
	if err == nil {
		v.noteGrowth(nil)
	}
	if kind != mount.Ext4 || !refusedByKernel(err) {
		return err
	}
	message := "the kernel does not let belay grow ext4 while it is mounted"
	if errors.Is(err, unix.EPERM) {
		message += " (that takes CAP_SYS_RESOURCE)"
	}
	if n, _ := v.readNote(); n.NotGrown != "" {
		message += ", and before this mount it failed to: " + n.NotGrown
	}
	return base.Errorf(driver.InUse, "%s", message)
}

// refusedByKernel tells a filesystem that can grow only unmounted from one that failed to grow.
func refusedByKernel(err error) bool {
	return errors.Is(err, unix.EPERM) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENOTTY)
}
