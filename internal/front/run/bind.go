package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// bind is one mount that the command gets.
type bind struct {
	workload api.Ref
	api.Mount
}

type inode struct{ device, number uint64 }

func inodeOf(file *os.File) (inode, error) {
	stat, err := examine(file)
	return inode{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}, err
}

func (b bind) String() string { return b.workload.String() + ": volume " + b.Volume }

// source returns the path on the host, which belay has just verified.
func (b bind) source(ctx context.Context, c *client.Client) (string, error) {
	volume, err := c.Path(ctx, b.workload, b.Volume)
	if err != nil || b.SubPath == "" {
		return volume.Path, err
	}
	path, ok := volume.SubPaths[b.SubPath]
	if !ok {
		return "", fmt.Errorf("%s: subPath %q is not mounted", b, b.SubPath)
	}
	return path, nil
}

// attach copies the volume's mount here, where it can be seen, and has the
// child put the copy in place.
func (b bind) attach(ctx context.Context, c *client.Client, child *child) (top inode, err error) {
	path, err := b.source(ctx, c)
	if err != nil {
		return top, err
	}
	tree, err := cloneMount(path, b.ReadOnly, mount.Recursion{Propagation: base.Propagation(b.Propagation), TopOnly: b.Recursion == api.RecursionDisabled})
	if err != nil {
		return top, fmt.Errorf("%s: %w", b, err)
	}
	defer tree.Close()
	file, err := mount.Open(tree.Path(), 0)
	if err == nil {
		defer file.Close()
		top, err = inodeOf(file)
	}
	if err == nil {
		err = child.ask(ctx, order{Attach: b.Path}, file)
	}
	if err != nil {
		return top, fmt.Errorf("%s: %w", b, err)
	}
	return top, nil
}

// confirm checks that what was attached is what belay hands out now.
func (b bind) confirm(ctx context.Context, c *client.Client, attached inode) error {
	path, err := b.source(ctx, c)
	if err != nil {
		return err
	}
	file, err := mount.Open(path, unix.O_NOFOLLOW)
	if err != nil {
		return fmt.Errorf("%s: %w", b, err)
	}
	defer file.Close()
	now, err := inodeOf(file)
	if err == nil && now != attached {
		err = fmt.Errorf("%s was mounted anew while the command was being prepared\nrun it again", b)
	}
	return err
}

// cloneMount checks and copies through one descriptor, so an unmount between
// the two cannot turn the copy into one of a bare directory.
func cloneMount(path string, readOnly bool, recursion mount.Recursion) (*mount.Tree, error) {
	source, err := mount.Open(path, unix.O_NOFOLLOW)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	stat, err := examine(source)
	if err != nil {
		return nil, err
	}
	if stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		return nil, fmt.Errorf("nothing is mounted at %s, as this process sees it\nrun it in the mount namespace that belay serves", path)
	}
	if !readOnly {
		return mount.CloneRecursive(source, mount.Options{}, recursion)
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFBLK {
		// A read-only mount does not stop writes to a device.
		state, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/ro", stat.Rdev_major, stat.Rdev_minor))
		if strings.TrimSpace(string(state)) != "1" {
			return nil, errors.New("its device is writable, and no mount can make a device read-only\nuse it read-only everywhere, or writable")
		}
	}
	return mount.CloneRecursive(source, mount.Options{Set: unix.MOUNT_ATTR_RDONLY}, recursion)
}

// examine asks the kernel and not the filesystem, which may hang.
func examine(file *os.File) (unix.Statx_t, error) {
	var stat unix.Statx_t
	if err := unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO, &stat); err != nil {
		return stat, &os.PathError{Op: "examine", Path: file.Name(), Err: err}
	}
	return stat, nil
}
