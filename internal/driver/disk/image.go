package disk

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// rawSuffix names an empty file beside a raw image. The image's own bytes
// cannot tell: its user may have put a filesystem there.
const rawSuffix = ".raw"

// image is a volume's lowest layer: an open file in the pool.
type image struct{ *os.File }

func openImage(path string, flag int) (image, error) {
	file, err := os.OpenFile(path, flag|unix.O_NOFOLLOW, 0)
	return image{file}, err
}

func (v Volume) openImage(flag int) (image, error) {
	opened, err := openImage(v.Path, flag)
	if errors.Is(err, fs.ErrNotExist) {
		err = base.Missing("image", v.Path)
	}
	return opened, err
}

func isRaw(path string) (bool, error) {
	_, err := os.Lstat(path + rawSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// checkKind refuses an image of another mode or filesystem than was asked for,
// and returns the filesystem that it shows, if any.
func (i image) checkKind(block bool, fsType string) (string, error) {
	switch raw, err := isRaw(i.Name()); {
	case err != nil:
		return "", err
	case raw && block:
		return "", nil
	case raw:
		return "", base.Errorf(driver.Rejected, "%s is a raw block volume: ask for volumeMode Block, or use another name", i.Name())
	case block:
		return "", base.Errorf(driver.Rejected, "%s holds a filesystem: ask for volumeMode Filesystem, or use another name", i.Name())
	}
	found, err := mount.FilesystemIn(i.File)
	if found != "" && fsType != "" && found != fsType {
		return "", base.Errorf(driver.Rejected, "%s holds %s, not %s: ask for fsType %[2]s, or use another name", i.Name(), found, fsType)
	}
	return found, err
}

// space returns the image's size, and how much of that the pool has yet to give it.
func (i image) space() (size, lacking int64, err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(i.Fd()), &stat); err != nil {
		return 0, 0, &fs.PathError{Op: "stat", Path: i.Name(), Err: err}
	}
	return stat.Size, holes(stat), nil
}

func holes(stat unix.Stat_t) int64 { return max(0, stat.Size-stat.Blocks*512) }

// allocate fills the image's holes, and changes none of its bytes.
func (i image) allocate(size int64) error {
	err := i.allocateBy(size, size)
	if errors.Is(err, unix.ENOSPC) {
		// XFS wants room for all of a range, even for the part that is allocated.
		err = i.allocateBy(size, mebibyte)
	}
	if err != nil {
		return &fs.PathError{Op: "reserve room for", Path: i.Name(), Err: err}
	}
	return nil
}

func (i image) allocateBy(size, step int64) error {
	for offset := int64(0); offset < size; {
		err := unix.Fallocate(int(i.Fd()), 0, offset, min(step, size-offset))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return err
		}
		offset += step
	}
	return nil
}

// overwriteInPlace asks a copy-on-write pool to make an exception for an empty
// file, whose rewrites would otherwise need new room. Other pools refuse.
func (i image) overwriteInPlace() {
	const noCopyOnWrite = 0x00800000 // FS_NOCOW_FL
	var pool unix.Statfs_t
	if unix.Fstatfs(int(i.Fd()), &pool) != nil || uint32(pool.Type) != unix.BTRFS_SUPER_MAGIC {
		return
	}
	if flags, err := unix.IoctlGetUint32(int(i.Fd()), unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(int(i.Fd()), unix.FS_IOC_SETFLAGS, int(flags|noCopyOnWrite))
	}
}

// eachRun calls visit for the parts of the image that are not all zeros.
func (i image) eachRun(visit func(data []byte, offset int64) error) error {
	buffer, zeros := make([]byte, 64<<10), make([]byte, 64<<10)
	for offset := int64(0); ; {
		start, err := i.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err != nil {
			return err
		}
		n, err := i.ReadAt(buffer, start)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if !bytes.Equal(buffer[:n], zeros[:n]) {
			if err := visit(buffer[:n], start); err != nil {
				return err
			}
		}
		offset = start + int64(n)
	}
}

// fill reserves room for a new image in a pool that lacks fallocate, by writing every byte
// back unchanged.
func (i image) fill(ctx context.Context, size int64) error {
	buffer := make([]byte, mebibyte)
	for offset := int64(0); offset < size && ctx.Err() == nil; offset += mebibyte {
		part := buffer[:min(mebibyte, size-offset)]
		if _, err := i.ReadAt(part, offset); err != nil {
			return err
		}
		if _, err := i.WriteAt(part, offset); err != nil {
			return err
		}
	}
	return ctx.Err()
}
