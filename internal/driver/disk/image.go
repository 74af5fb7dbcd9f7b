package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/loop"
	"github.com/belay-storage/belay/internal/driver/mount"
	"github.com/belay-storage/belay/internal/layout"
)

const (
	defaultSize = 1 << 30
	blockSize   = 4096
	// rawSuffix names an empty file beside a raw image. The image's own bytes
	// cannot tell: its user may have put a filesystem there.
	rawSuffix  = ".raw"
	tempPrefix = ".new-"
)

// format is one kind of image.
type format struct {
	name       string
	minimumMiB int64
	mkfs       base.Program
	args       []string
}

var (
	raw     = format{name: "raw block", minimumMiB: 1}
	formats = map[string]format{
		mount.Ext4: {mount.Ext4, 4, base.Program{Name: "mkfs.ext4", Package: "e2fsprogs"}, []string{"-q", "-F", "-m", "0"}},
		mount.XFS:  {mount.XFS, 300, base.Program{Name: "mkfs.xfs", Package: "xfsprogs"}, []string{"-q"}},
	}
)

// Create implements driver.Driver. It formats nothing that has its final name.
func (d Driver) Create(ctx context.Context, request driver.CreateRequest) (driver.Created, error) {
	path, err := base.DataPath(d.Root, driver.Disk, request.Name)
	if err != nil {
		return driver.Created{}, err
	}
	size, err := checkExisting(path, request)
	if errors.Is(err, fs.ErrNotExist) {
		size, err = d.makeImage(ctx, path, request)
	}
	if err != nil {
		return driver.Created{}, err
	}
	return driver.Created{Handle: request.Name, Size: size}, base.SyncDir(filepath.Dir(path))
}

// Delete implements driver.Driver.
func (d Driver) Delete(ctx context.Context, request driver.DeleteRequest) error {
	path, err := base.DataPath(d.Root, driver.Disk, request.Handle)
	if err != nil {
		return err
	}
	device, err := findDevice(path)
	if err != nil {
		return err
	}
	if device != nil {
		_ = device.Close()
		return base.Errorf(driver.Busy, "%s is attached to %s, in use by %s: once it is free, run losetup -d %[2]s",
			path, device.Name(), mount.UsersOfDevice(ctx, device.Number))
	}
	d.Sweep()
	if err := removeDurably(path); err != nil {
		return err
	}
	return removeDurably(path + rawSuffix)
}

func removeDurably(path string) error {
	if err := unix.Unlink(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return base.SyncDir(filepath.Dir(path))
}

func checkExisting(path string, request driver.CreateRequest) (size int64, err error) {
	image, err := openImage(path, os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer image.Close()
	info, err := image.Stat()
	if err != nil {
		return 0, err
	}
	if info.Size() < request.Size {
		return 0, base.Errorf(driver.Rejected,
			"%s exists with %d bytes, and cannot grow to %d: ask for its size, or use another name", path, info.Size(), request.Size)
	}
	_, err = checkKind(image, request.Block, request.FSType)
	return info.Size(), err
}

// checkKind refuses an image of another mode or filesystem than was asked for,
// and returns the filesystem that it shows, if any.
func checkKind(image *os.File, block bool, fsType string) (string, error) {
	_, err := os.Lstat(image.Name() + rawSuffix)
	switch isRaw := err == nil; {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", err
	case isRaw && block:
		return "", nil
	case isRaw:
		return "", base.Errorf(driver.Rejected, "%s is a raw block volume: ask for volumeMode Block, or use another name", image.Name())
	case block:
		return "", base.Errorf(driver.Rejected, "%s holds a filesystem: ask for volumeMode Filesystem, or use another name", image.Name())
	}
	found, err := mount.FilesystemIn(image)
	if found != "" && fsType != "" && found != fsType {
		return "", base.Errorf(driver.Rejected, "%s holds %s, not %s: ask for fsType %[2]s, or use another name", image.Name(), found, fsType)
	}
	return found, err
}

func plan(request driver.CreateRequest) (kind format, size int64, err error) {
	kind, known := formats[cmp.Or(request.FSType, mount.Ext4)]
	if request.Block {
		kind, known = raw, true
	}
	size = cmp.Or(request.Size, defaultSize)
	switch preallocate := request.Parameters[ParameterPreallocate]; {
	case !known:
		err = base.Errorf(driver.Rejected, "class disk has no fsType %q: use ext4 or xfs", request.FSType)
	case size < kind.minimumMiB<<20:
		err = base.Errorf(driver.Rejected, "%d bytes is too small for %s: ask for at least %dMi", size, kind.name, kind.minimumMiB)
	case size > math.MaxInt64-blockSize:
		err = base.Errorf(driver.Rejected, "%d bytes is more than a file can hold: ask for less", size)
	case preallocate != "" && preallocate != "true" && preallocate != "false":
		err = base.Errorf(driver.Rejected, "the parameter %s is %q: use true or false", ParameterPreallocate, preallocate)
	}
	return kind, (size + blockSize - 1) / blockSize * blockSize, err
}

func (d Driver) makeImage(ctx context.Context, path string, request driver.CreateRequest) (int64, error) {
	kind, size, err := plan(request)
	if err != nil {
		return 0, err
	}
	if err := base.RefuseOtherClass(d.Root, driver.Dir, request.Name); err != nil {
		return 0, err
	}
	if err := base.MakeParents(path); err != nil {
		return 0, err
	}
	d.Sweep()
	temp, err := newTemp(filepath.Dir(path))
	if err != nil {
		return 0, err
	}
	defer temp.Close()
	defer os.Remove(temp.Name()) // gone already, if all went well

	if err := temp.Truncate(size); errors.Is(err, unix.EFBIG) {
		return 0, base.Errorf(driver.Rejected, "%d bytes is more than a file in %s can hold: ask for less", size, d.Root)
	} else if err != nil {
		return 0, err
	}
	if !request.Block {
		if err := kind.write(ctx, temp); err != nil {
			return 0, err
		}
	}
	// After mkfs, which punches holes.
	if request.Parameters[ParameterPreallocate] == "true" {
		if err := unix.Fallocate(int(temp.Fd()), 0, 0, size); err != nil {
			return 0, fmt.Errorf("preallocate %d bytes in %s: %w", size, d.Root, err)
		}
	}
	if err := errors.Join(temp.Sync(), recordMode(path, request.Block)); err != nil {
		return 0, err
	}
	return size, renameWithoutReplacing(temp.Name(), path)
}

func renameWithoutReplacing(from, to string) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) { // a filesystem without the flag, such as NFS
		err = unix.Link(from, to)
	}
	if err != nil {
		return &fs.PathError{Op: "create", Path: to, Err: err}
	}
	return nil
}

// recordMode comes before the image gets its name, so that no image is ever
// seen with the wrong mode.
func recordMode(path string, block bool) error {
	if !block {
		return removeDurably(path + rawSuffix)
	}
	return errors.Join(os.WriteFile(path+rawSuffix, nil, 0o600), base.SyncDir(filepath.Dir(path)))
}

// write formats a temporary image. mkfs gets the open file and no name, so one
// that outlives its belay can reach nothing but a file that no one will use.
func (f format) write(ctx context.Context, temp *os.File) error {
	if err := f.mkfs.Run(ctx, append(f.args[:len(f.args):len(f.args)], base.PassedFile), temp); err != nil {
		return err
	}
	if err := f.openUp(temp); err != nil {
		return err
	}
	return detach(ctx, temp)
}

// openUp makes a new filesystem like a new dir volume: writable by any user,
// and empty, as databases demand. fsck makes lost+found when it needs one.
func (f format) openUp(temp *os.File) error {
	// The device gets a file of its own, or Find would take temp for the only one.
	image, err := openImage(temp.Name(), os.O_RDWR)
	if err != nil {
		return err
	}
	defer image.Close()
	device, err := loop.AttachNew(image)
	if err != nil {
		return err
	}
	defer device.Close()
	tree, err := mount.New(f.name, device.Name(), mount.Options{})
	if err != nil {
		return err
	}
	defer tree.Close()
	if err := os.Remove(tree.Path() + "/lost+found"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(os.Chmod(tree.Path(), 0o777), base.SyncDir(tree.Path()))
}

// temps keeps a sweep from finding a new file before it is locked.
var temps sync.Mutex

// newTemp returns a file whose lock says that it is being worked on.
func newTemp(dir string) (*os.File, error) {
	temps.Lock()
	defer temps.Unlock()
	temp, err := os.CreateTemp(dir, tempPrefix)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(temp.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(&fs.PathError{Op: "lock", Path: temp.Name(), Err: err}, temp.Close(), os.Remove(temp.Name()))
	}
	return temp, nil
}

// Sweep removes the temporary images of creates that were killed. One that a
// dying mkfs still has locked waits for the next sweep.
func (d Driver) Sweep() {
	dir := filepath.Join(d.Root, layout.Volumes, driver.Disk)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), tempPrefix) {
			continue
		}
		temps.Lock()
		temp, err := openImage(filepath.Join(dir, entry.Name()), os.O_RDWR)
		temps.Unlock()
		if err != nil {
			continue
		}
		if unix.Flock(int(temp.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			_ = os.Remove(temp.Name())
		}
		_ = temp.Close()
	}
}
