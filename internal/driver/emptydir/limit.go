package emptydir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/disk"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/mount"
)

const mebibyte = 1 << 20

// limited is scratch space with a filesystem of its own, on a reserved image. The workload
// is given one directory of it. No size of image leaves exactly the limit free, so a
// ballast file beside that directory takes up the excess.
type limited struct {
	image disk.Volume
	// top is where the whole filesystem is mounted while its directory is bound.
	top string
}

const (
	dataName    = "data"
	ballastName = "ballast"
)

func (d Driver) limitedAt(path string) limited {
	return limited{image: disk.Volume{Pool: pool.Default(d.Root), Name: filepath.Base(path), Path: path + ".img"}, top: path + ".top"}
}

func exists(path string) (bool, error) {
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// inUserNamespace reports a root that may mount no filesystem from a device.
func inUserNamespace() bool {
	ids, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && !strings.Contains(string(ids), "4294967295")
}

func (l limited) publish(ctx context.Context, target string, limit int64, options mount.Options) error {
	if inUserNamespace() {
		return l.publishInMemory(target, limit, options)
	}
	switch published, err := mount.Published(target, options); {
	case err != nil:
		return err
	case published != nil:
		return errors.Join(l.image.Mount(ctx, target, mount.Ext4, mount.Options{}), mount.Unmount(ctx, l.top))
	}
	if err := l.makeImage(ctx, limit); err != nil {
		return err
	}
	if err := l.image.Mount(ctx, l.top, mount.Ext4, mount.Options{}); err != nil {
		return err
	}
	if err := l.populate(limit); err != nil {
		return err
	}
	if err := mount.BindDir(filepath.Join(l.top, dataName), target, options); err != nil {
		return err
	}
	return mount.Unmount(ctx, l.top)
}

// publishInMemory uses the one filesystem with a size that a user namespace can
// make. That stays mounted at the top, so that it outlives the target.
func (l limited) publishInMemory(target string, limit int64, options mount.Options) error {
	if err := mountMemory(l.top, limit, mount.Options{}); err != nil {
		return err
	}
	return mount.BindDir(l.top, target, options)
}

func (l limited) makeImage(ctx context.Context, limit int64) error {
	if made, err := exists(l.image.Path); made || err != nil {
		return err
	}
	spec, dir := specFor(limit), filepath.Dir(l.image.Path)
	free, err := l.image.Pool.Room(dir, max(spec.Size, limit))
	if err != nil {
		return err
	}
	// The limit is compared too, since the size overflows for the very largest.
	if limit > free || spec.Size > free {
		return base.Errorf(driver.Busy, "an emptyDir's sizeLimit is reserved on the host, and %s does not fit in %s, which has %s free: "+
			"free some room, and belay will go on; or lower the limit, or leave it out", bytesize.Format(limit), dir, bytesize.Format(max(free, 0)))
	}
	if err := l.image.Make(ctx, spec); err != nil {
		return err
	}
	return base.SyncDir(dir)
}

// specFor gives the limit, and a little more than ext4 takes for itself.
func specFor(limit int64) disk.Spec {
	const (
		bytesPerInode = 8192
		tables        = 26 // one part in so many holds inodes and bitmaps
		heldBack      = 42 // the kernel keeps one part in so many, up to 16Mi
	)
	// A journal has at least 1024 blocks, and at most half of the filesystem.
	block, journal := int64(1024), int64(mebibyte)
	if limit >= 64*mebibyte {
		block, journal = 4096, min(max(limit/256/mebibyte, 4), 64)*mebibyte
	}
	size := max(limit+limit/tables+min(limit/heldBack, 17*mebibyte)+journal, 2*journal) + mebibyte/4 + 64*block
	return disk.Spec{
		Size: size / 4096 * 4096, FSType: mount.Ext4, Fill: true,
		Args: []string{
			"-b", fmt.Sprint(block), "-i", fmt.Sprint(bytesPerInode), "-I", "256",
			"-J", fmt.Sprint("size=", journal/mebibyte), "-O", "^resize_inode",
		},
	}
}

// populate makes the ballast and the workload's directory. The directory gets its name
// last, so if it exists, the limit is in force.
func (l limited) populate(limit int64) error {
	data := filepath.Join(l.top, dataName)
	if done, err := exists(data); done || err != nil {
		return err
	}
	if err := base.MakeData(data + ".new"); err != nil {
		return err
	}
	ballast, err := os.OpenFile(filepath.Join(l.top, ballastName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer ballast.Close()
	info, err := ballast.Stat()
	if err != nil {
		return err
	}
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(ballast.Fd()), &stat); err != nil {
		return &fs.PathError{Op: "measure", Path: l.top, Err: err}
	}
	block := int64(stat.Bsize) //nolint:unconvert // Bsize is narrower on some machines
	if excess := (int64(stat.Bavail)*block - limit) / block * block; excess > 0 {
		if err := unix.Fallocate(int(ballast.Fd()), 0, info.Size(), excess); err != nil {
			return &fs.PathError{Op: "fill", Path: ballast.Name(), Err: err}
		}
	}
	return os.Rename(data+".new", data)
}

// unpublish does nothing for an emptyDir that has no limit.
func (l limited) unpublish(ctx context.Context, target string, keepData bool) error {
	// The top is made after the image, and removed after it.
	hasImage, imageErr := exists(l.image.Path)
	hasTop, topErr := exists(l.top)
	if err := errors.Join(imageErr, topErr); err != nil || !hasImage && !hasTop {
		return err
	}
	if inUserNamespace() && keepData {
		return nil
	}
	if err := mount.Unmount(ctx, l.top); err != nil {
		return err
	}
	if err := l.image.Unmount(ctx, target); err != nil || keepData {
		return err
	}
	if err := l.image.Remove(ctx); err != nil {
		return err
	}
	return base.RemoveData(ctx, l.top)
}
