package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/mount"
)

const lostAndFound = "/lost+found"

var (
	e2fsck    = base.Program{Name: "e2fsck", Package: "e2fsprogs"}
	xfsRepair = base.Program{Name: "xfs_repair", Package: "xfsprogs"}
)

// filesystem is a volume's top layer. Its checkers are given the device, which
// they open exclusively, so the kernel keeps them and a mount apart.
type filesystem struct {
	kind   string
	device *loop.Device
}

// open mounts the filesystem where nobody sees it. Closing the tree unmounts it,
// unless that was attached.
func (f filesystem) open(options mount.Options) (*mount.Tree, error) {
	if options.ReadOnly() {
		options.Filesystem = append(slices.Clip(options.Filesystem), "ro")
	}
	var optional []string
	if marksOf(f.kind, f.device).journal {
		// Without this ext4 stops only for lost metadata, and goes on after lost data.
		optional = append(optional, "data_err=abort")
	}
	return mount.New(f.kind, f.device.Name(), options, optional...)
}

// marks is what an ext4 superblock says of its filesystem. XFS keeps no such marks.
type marks struct {
	journal bool
	// unclean is a filesystem that is mounted, or was never unmounted.
	unclean bool
	errors  bool
}

func marksOf(kind string, from io.ReaderAt) marks {
	const (
		start                     = 1024
		state, compat, incompat   = 0x3a, 0x5c, 0x60
		valid, hasErrors          = 1, 2
		hasJournal, needsRecovery = 4, 4
	)
	if kind != mount.Ext4 {
		return marks{}
	}
	super := make([]byte, 0x64)
	if _, err := from.ReadAt(super, start); err != nil {
		return marks{} // the mount will fail, and say why
	}
	has := func(field int, flag uint16) bool { return binary.LittleEndian.Uint16(super[field:])&flag != 0 }
	return marks{
		journal: has(compat, hasJournal),
		unclean: !has(state, valid) || has(incompat, needsRecovery),
		errors:  has(state, hasErrors),
	}
}

// syncFilesystem writes out the filesystem of that device number, if it is
// mounted at path, and fails if any write to it has been lost.
func syncFilesystem(path string, device uint64, thin bool) error {
	if mounted, _ := mount.On(path); mounted == nil || mounted.Device != device {
		return nil
	}
	top, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer top.Close()
	if err := unix.Syncfs(int(top.Fd())); err != nil || !thin {
		return err
	}
	// The kernel reports a lost write only once, and the workload may have had that report.
	// But a filesystem that has stopped after an error refuses even a file with no name.
	fd, err := unix.Openat(int(top.Fd()), ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err == nil {
		return unix.Close(fd)
	}
	if errors.Is(err, unix.EROFS) || errors.Is(err, unix.EIO) {
		return err
	}
	return nil
}

// replay has the kernel finish what the journal holds, which a checker that
// changes nothing would take for damage.
func (f filesystem) replay() error {
	if f.kind == mount.Ext4 && !marksOf(f.kind, f.device).unclean {
		return nil
	}
	options := mount.Options{Set: unix.MOUNT_ATTR_RDONLY}
	if f.kind == mount.XFS {
		options.Filesystem = []string{"nouuid"} // a copy of the image may be mounted
	}
	tree, err := f.open(options)
	if err == nil {
		tree.Close()
	}
	return err
}

// verdict is what a checker found, or left.
type verdict struct {
	sound  bool
	report string
}

// examine changes nothing.
func (f filesystem) examine(ctx context.Context) (verdict, error) {
	if f.kind == mount.XFS {
		return f.run(ctx, xfsRepair, 0, "-n")
	}
	found, err := f.run(ctx, e2fsck, 0, "-f", "-n")
	if marksOf(f.kind, f.device).errors {
		found.sound = false
		found.report += "The filesystem is marked as having errors.\n"
	}
	return found, err
}

// corrected is the greatest exit status with which e2fsck has left no error.
const corrected = 3

// preen makes the repairs to an ext4 that cannot lose data.
func (f filesystem) preen(ctx context.Context, thorough bool) (verdict, error) {
	args := []string{"-p"}
	if thorough {
		args = append(args, "-f")
	}
	defer f.removeEmptyLostFound()
	return f.run(ctx, e2fsck, corrected, args...)
}

// repair makes every repair. With dropLog it gives up an XFS log that cannot be replayed.
func (f filesystem) repair(ctx context.Context, dropLog bool) (verdict, error) {
	switch {
	case f.kind == mount.Ext4:
		defer f.removeEmptyLostFound()
		return f.run(ctx, e2fsck, corrected, "-f", "-y")
	case dropLog:
		return f.run(ctx, xfsRepair, 0, "-L")
	default:
		return f.run(ctx, xfsRepair, 0)
	}
}

// removeEmptyLostFound removes the lost+found that e2fsck makes, if nothing was put there.
func (f filesystem) removeEmptyLostFound() {
	if found := marksOf(f.kind, f.device); found.errors || found.unclean {
		return
	}
	if tree, err := f.open(mount.Options{}); err == nil {
		_ = unix.Rmdir(tree.Path() + lostAndFound)
		tree.Close()
	}
}

// reportLimit keeps the report on a ruined filesystem small enough to pass on.
const reportLimit = 64 << 10

func (f filesystem) run(ctx context.Context, checker base.Program, worstSound int, args ...string) (verdict, error) {
	report, status, err := checker.Output(ctx, append(args, f.device.Name()))
	if over := len(report) - reportLimit; over > 0 {
		report = fmt.Sprintf("(%d bytes left out)\n%s", over, report[over:])
	}
	return verdict{sound: err == nil && status <= worstSound, report: report}, err
}
