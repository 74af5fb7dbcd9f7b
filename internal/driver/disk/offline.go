package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// A filesystem that is smaller than its image grows before it is mounted. The kernel does
// that wherever it will. Otherwise resize2fs does, which has no journal, and whose undo file
// is not made for a crash. So it runs only on a filesystem that was just found sound, and
// only while the note says Growing:
//
//   - As a rule it only adds groups, and touches no file and no directory. After a kill or
//     a power cut, all that e2fsck can find wrong is what it rebuilds without loss.
//   - Growth beyond what mkfs left room for, about a thousandfold, moves data. The
//     filesystem is then copied first, and after a kill the copy is put back.

var (
	resize2fs = base.Program{Name: "resize2fs", Package: "e2fsprogs"}
	tune2fs   = base.Program{Name: "tune2fs", Package: "e2fsprogs"}
)

// growBeforeMount fails only if the filesystem must not be mounted. One that merely did not
// grow is better mounted at its old size, and the node's next call says why.
func (v Volume) growBeforeMount(ctx context.Context, f filesystem, options mount.Options) error {
	size, err := f.device.Size()
	if err != nil {
		return err
	}
	switch smaller, err := f.smallerThan(size); {
	case err != nil, smaller && options.ReadOnly():
		return nil //nolint:nilerr // the mount reports a bad superblock
	case !smaller:
		v.noteGrowth(nil)
		return nil
	}
	// Like a check, this ignores the call's deadline, or a long one would never finish.
	ctx = context.WithoutCancel(ctx)
	err = f.growPrivately(options, size)
	if f.kind == mount.Ext4 && refusedByKernel(err) {
		err = v.growUnmounted(ctx, f, size)
	}
	v.noteGrowth(err)
	v.renewReserve()
	return v.settleGrowth(ctx, f)
}

// noteGrowth records why the filesystem did not grow, or with nil that it fills its image.
func (v Volume) noteGrowth(failure error) {
	if n, _ := v.readNote(); n.NotGrown != brief(failure) {
		v.amendNote(func(n *note) { n.NotGrown = brief(failure) })
	}
}

// brief makes an error short enough for the note.
func brief(err error) string {
	const limit = 160
	if err == nil {
		return ""
	}
	plain := func(r rune) rune {
		if r < ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r) { // JSON would make these longer
			return ' '
		}
		return r
	}
	text := strings.Map(plain, err.Error())
	return text[:min(limit, len(text))]
}

// growPrivately has the kernel grow the filesystem in a mount that nobody sees.
func (f filesystem) growPrivately(options mount.Options, size int64) error {
	tree, err := f.open(options)
	if err != nil {
		return err
	}
	defer tree.Close()
	top, err := os.Open(tree.Path())
	if err != nil {
		return err
	}
	defer top.Close()
	return f.grow(top, size)
}

func (v Volume) growUnmounted(ctx context.Context, f filesystem, size int64) error {
	if err := f.awaitUnmounted(ctx); err != nil {
		return err
	}
	if v.thin() && full(v.pool()) {
		return errors.New("its pool is full")
	}
	switch found, err := f.examine(ctx); {
	case err != nil:
		return err
	case !found.sound:
		return fmt.Errorf("it has errors; run %s", v.repairCommand())
	}
	g, err := readExt4Geometry(f.device)
	if err != nil {
		return err
	}
	blocks := g.blocksIn(size)
	if err := v.beginGrowth(ctx, g.movesData(blocks)); err != nil {
		return err
	}
	if g.movesData(blocks) {
		if err := f.dropResizeInode(ctx); err != nil {
			return err
		}
	}
	// The flag skips its demand for a check that writes, which a full filesystem may fail.
	if err := resize2fs.Run(ctx, []string{"-f", f.device.Name(), strconv.FormatInt(blocks, 10)}); err != nil {
		return err
	}
	return v.endGrowth(f)
}

// dropResizeInode gives up the room that mkfs left for growing, which is about to run out.
// Otherwise resize2fs 1.47.0 can move that inode's own block, and ruin the filesystem.
func (f filesystem) dropResizeInode(ctx context.Context) error {
	if err := tune2fs.Run(ctx, []string{"-f", "-O", "^resize_inode", f.device.Name()}); err != nil {
		return err
	}
	left, err := f.repair(ctx, false) // tune2fs leaves the freeing of its blocks to e2fsck
	if err == nil && !left.sound {
		return errors.New("e2fsck could not free its resize inode")
	}
	return err
}

// awaitUnmounted outlasts a child of this process that has the private mount open until it
// has started its program.
func (f filesystem) awaitUnmounted(ctx context.Context) error {
	for pause := time.Millisecond; ; pause *= 2 {
		mounted, err := f.device.Mounted()
		if err != nil || !mounted {
			return err
		}
		if pause > loop.UdevWait {
			return base.Errorf(driver.Busy, "it is in use by %s", mount.UsersOfDevice(ctx, f.device.Number))
		}
		time.Sleep(pause)
	}
}

// beginGrowth puts on record that resize2fs may have been cut short.
func (v Volume) beginGrowth(ctx context.Context, movesData bool) error {
	n, err := v.readNote()
	if err != nil {
		return err
	}
	if movesData {
		image, err := v.openImage(os.O_RDONLY)
		if err != nil {
			return err
		}
		defer image.Close()
		path, err := v.keepCopy(ctx, image)
		if err != nil {
			return err
		}
		if path == "" {
			return errors.New("growing this much moves its data, and its pool has no room for the copy that makes that safe")
		}
		n.Undo = strings.TrimPrefix(path, v.Path)
	}
	n.Growing = true
	return v.replaceNote(n)
}

// endGrowth follows a filesystem that is sound, at the old size or the new.
func (v Volume) endGrowth(f filesystem) error {
	n, err := v.readNote()
	if err := errors.Join(err, f.device.Sync()); err != nil {
		return err
	}
	undo := n.Undo
	n.Growing, n.Undo = false, ""
	if err := v.replaceNote(n); err != nil || undo == "" {
		return err
	}
	return os.Remove(v.Path + undo)
}

// replaceNote is for a note that must be on disk, where keepNote would make do with memory.
func (v Volume) replaceNote(n note) error {
	if err := v.writeNote(n); err != nil {
		return err
	}
	unsaved.Delete(v.Path)
	return nil
}

// settleGrowth mends what a resize2fs that did not finish has left. It comes before anything
// else mounts or checks the filesystem.
func (v Volume) settleGrowth(ctx context.Context, f filesystem) error {
	n, err := v.readNote()
	if err != nil || !n.Growing {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	// A resize2fs that is still dying has the device open exclusively.
	if err := f.awaitUnmounted(ctx); err != nil {
		return err
	}
	if v.thin() && full(v.pool()) {
		return v.errFull()
	}
	if n.Undo != "" {
		if err := f.putBack(v.Path + n.Undo); err != nil {
			return fmt.Errorf("undo a growth that was cut short: %w", err)
		}
	}
	if _, err := f.repair(ctx, false); err != nil {
		return err
	}
	// If e2fsck has left errors, the filesystem is marked, and is treated as any damaged one.
	return v.endGrowth(f)
}

// putBack overwrites the filesystem with the one in a copy of its image.
func (f filesystem) putBack(path string) error {
	saved, err := openImage(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer saved.Close()
	g, err := readExt4Geometry(saved)
	if err != nil {
		return err
	}
	device, err := os.OpenFile(f.device.Name(), os.O_WRONLY|unix.O_EXCL, 0)
	if err != nil {
		return err
	}
	_, err = io.CopyN(device, saved, g.blocks*g.blockSize)
	return errors.Join(err, device.Sync(), device.Close())
}
