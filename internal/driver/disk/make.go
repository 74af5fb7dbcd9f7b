package disk

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/mount"
)

const (
	defaultSize = gibibyte
	blockSize   = 4096
)

// Spec describes a new image.
type Spec struct {
	Size int64
	// FSType is ext4 or xfs, and empty for a raw volume.
	FSType string
	Thin   bool
	// Fill has the image written out in a pool that cannot reserve room otherwise.
	Fill bool
	// Args are given to mkfs after belay's own, which they override.
	Args []string
}

// format is one kind of image.
type format struct {
	name    string
	minimum int64
	mkfs    base.Program
	args    []string
}

var formats = map[string]format{
	"":         {name: "raw block", minimum: mebibyte},
	mount.Ext4: {mount.Ext4, 4 * mebibyte, base.Program{Name: "mkfs.ext4", Package: "e2fsprogs"}, []string{"-q", "-F", "-m", "0", "-e", "remount-ro"}},
	mount.XFS:  {mount.XFS, 300 * mebibyte, base.Program{Name: "mkfs.xfs", Package: "xfsprogs"}, []string{"-q"}},
}

func (s Spec) format() format {
	f := formats[s.FSType]
	// Left to itself, mkfs gives a small image 1 KiB blocks, which growth would
	// keep. Only a tiny one needs them, to have room for a journal and for files.
	if s.FSType == mount.Ext4 && s.Size >= 16*mebibyte {
		f.args = slices.Concat(f.args, []string{"-b", "4096"})
	}
	f.args = slices.Concat(f.args, s.Args)
	return f
}

func specOf(request driver.CreateRequest) (Spec, error) {
	preallocate := request.Parameters[builtin.ParameterPreallocate]
	spec := Spec{Size: cmp.Or(request.Size, defaultSize), Thin: preallocate == "false"}
	if !request.Block {
		spec.FSType = cmp.Or(request.FSType, mount.Ext4)
	}
	switch f, known := formats[spec.FSType]; {
	case !known:
		return spec, base.Errorf(driver.Rejected, "class disk has no fsType %q: use ext4 or xfs", request.FSType)
	case spec.Size < f.minimum:
		return spec, base.Errorf(driver.Rejected, "%s is too small for %s: ask for at least %s", bytesize.Format(spec.Size), f.name, bytesize.Format(f.minimum))
	case spec.Size > math.MaxInt64-blockSize:
		return spec, base.Errorf(driver.Rejected, "%s is more than a file can hold: ask for less", bytesize.Format(spec.Size))
	case preallocate != "" && preallocate != "true" && preallocate != "false":
		return spec, base.Errorf(driver.Rejected, "the parameter %s is %q: use true or false", builtin.ParameterPreallocate, preallocate)
	}
	spec.Size = (spec.Size + blockSize - 1) / blockSize * blockSize
	return spec, nil
}

func (v Volume) checkExisting(request driver.CreateRequest) (int64, error) {
	image, err := openImage(v.Path, os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer image.Close()
	size, _, err := image.space()
	if err != nil {
		return 0, err
	}
	if size < request.Size {
		has, asked := bytesize.Apart(size, request.Size)
		return 0, base.Errorf(driver.Rejected, "%s exists with %s, and cannot grow to %s: ask for its size, or use another name", v.Path, has, asked)
	}
	_, err = image.checkKind(request.Block, request.FSType)
	return size, err
}

// Make makes the image under a temporary name, and names it once it is whole.
// It fails if the name is taken. The caller syncs the pool's directory.
func (v Volume) Make(ctx context.Context, spec Spec) error {
	sweepTemps(v.pool())
	if err := v.checkFits(spec); err != nil {
		return err
	}
	temp, err := newTemp(v.pool())
	if err != nil {
		return err
	}
	defer temp.Close()
	defer os.Remove(temp.Name()) // gone already, if all went well

	temp.overwriteInPlace()
	err = temp.Truncate(spec.Size)
	if errors.Is(err, unix.EFBIG) {
		return base.Errorf(driver.Rejected, "%s is more than a file in %s can hold: ask for less", bytesize.Format(spec.Size), v.pool())
	}
	if err != nil {
		return err
	}
	if spec.FSType != "" {
		if err := v.format(ctx, temp, spec.format()); err != nil {
			return err
		}
	}
	// The room is reserved after mkfs, which punches holes in the image.
	if !spec.Thin {
		if err := v.reserveNew(ctx, temp, spec); err != nil {
			return err
		}
	}
	if err := errors.Join(temp.Sync(), v.writeSidecars(spec)); err != nil {
		return err
	}
	return renameWithoutReplacing(temp.Name(), v.Path)
}

func (v Volume) checkFits(spec Spec) error {
	need := spec.Size
	if spec.Thin {
		need = mebibyte
	}
	free, err := v.room(need)
	switch {
	case err != nil:
		return err
	case spec.Thin && full(v.pool()):
		return base.Errorf(driver.Rejected, "the pool %s is full: free some room", v.pool())
	case !spec.Thin && spec.Size > free:
		return v.errTooBig(spec, free)
	default:
		return nil
	}
}

func (v Volume) reserveNew(ctx context.Context, temp image, spec Spec) error {
	err := temp.allocate(spec.Size)
	if errors.Is(err, unix.EOPNOTSUPP) && spec.Fill {
		err = temp.fill(ctx, spec.Size)
	}
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		return base.Errorf(driver.Rejected,
			`the filesystem of the pool %s cannot reserve room: use a class with the parameter preallocate: "false"`, v.pool())
	case outOfRoom(err): // something else has taken the room meanwhile, or there is a quota
		size, lacking, err := temp.space()
		if err != nil {
			return err
		}
		return v.errTooBig(spec, size-lacking-pool.Headroom)
	default:
		return err
	}
}

// writeSidecars writes the files that lie beside the image. It runs before the image gets
// its name, so that no image is ever seen with the wrong mode, or with an earlier image's
// note.
func (v Volume) writeSidecars(spec Spec) error {
	unsaved.Delete(v.Path)
	for _, suffix := range []string{rawSuffix, noteSuffix} {
		if err := os.Remove(v.Path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if spec.FSType == "" {
		if err := os.WriteFile(v.Path+rawSuffix, nil, 0o600); err != nil {
			return err
		}
	}
	if spec.Thin {
		return v.writeNote(note{Thin: true})
	}
	return base.SyncDir(v.pool())
}

// format formats a temporary image. mkfs gets the open file and no name, so one
// that outlives its belay can reach nothing but a file that no one will use.
func (v Volume) format(ctx context.Context, temp image, f format) error {
	if err := f.mkfs.Run(ctx, slices.Concat(f.args, []string{base.PassedFile}), temp.File); err != nil {
		return err
	}
	if err := prepareTopDir(temp.Name(), f.name); err != nil {
		return err
	}
	return detach(ctx, func() (*loop.Device, error) { return loop.Find(temp.File) })
}

// prepareTopDir makes a new filesystem like a new dir volume: writable by any user, and
// empty, as databases demand. fsck makes lost+found when it needs one.
func prepareTopDir(path, kind string) error {
	// The device gets a file of its own, or Find would take the caller's for the only one.
	image, err := openImage(path, os.O_RDWR)
	if err != nil {
		return err
	}
	defer image.Close()
	device, err := loop.AttachNew(image.File)
	if err != nil {
		return err
	}
	defer device.Close()
	tree, err := filesystem{kind, device}.open(mount.Options{})
	if err != nil {
		return err
	}
	defer tree.Close()
	if err := os.Remove(tree.Path() + lostAndFound); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(os.Chmod(tree.Path(), 0o777), base.SyncDir(tree.Path()))
}
