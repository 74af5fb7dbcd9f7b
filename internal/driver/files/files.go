// Package files provides secret and configMap volumes: a few files on a tmpfs
// of their own, which the workload cannot change.
package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/rmtree"
)

// source is what the mount table shows for these volumes.
const source = "belay-files"

// readerGrace is how long replaced files outlive the switch, for a reader that
// is halfway through resolving a path to one.
const readerGrace = 50 * time.Millisecond

// Driver serves both kinds.
type Driver struct{ base.Unimplemented }

// Publish implements driver.Driver. On a live target it replaces the content.
func (Driver) Publish(ctx context.Context, request driver.MountRequest) error {
	want, err := contentOf(request.Files, request.Group)
	if err != nil {
		return err
	}
	options, err := base.MountOptions(request)
	if err != nil {
		return err
	}
	options.Set |= unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	switch m, err := mount.On(request.TargetPath); {
	case err != nil:
		return err
	case m == nil:
		return create(request.TargetPath, want, options)
	case m.Type != "tmpfs" || m.Source != source:
		return mount.Foreign(m)
	default:
		return update(ctx, request.TargetPath, want)
	}
}

// Unpublish implements driver.Driver.
func (Driver) Unpublish(ctx context.Context, request driver.UnmountRequest) error {
	return mount.Unmount(ctx, request.Path)
}

func create(target string, want content, options mount.Options) error {
	tree, err := mount.New("tmpfs", source, mount.Options{Filesystem: options.Filesystem}, "noswap")
	if err != nil {
		return err
	}
	defer tree.Close()
	if _, err := want.install(tree.Path()); err != nil {
		return err
	}
	if err := tree.Restrict(options); err != nil {
		return err
	}
	return tree.Attach(target)
}

// update writes through a detached bind, so the target is never writable. Each
// step repairs what an update that was killed has left.
func update(ctx context.Context, target string, want content) error {
	mounted, err := mount.Open(target, unix.O_DIRECTORY|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer mounted.Close()
	tree, err := mount.Clone(mounted, mount.Options{Clear: unix.MOUNT_ATTR_RDONLY})
	if err != nil {
		return err
	}
	defer tree.Close()
	dir := tree.Path()

	current, err := os.Readlink(filepath.Join(dir, dataLink))
	if err != nil {
		return fmt.Errorf("%s has been tampered with: %w", target, err)
	}
	if want.isIn(filepath.Join(dir, current)) {
		err = want.link(dir)
	} else {
		current, err = want.install(dir)
		if err == nil {
			select {
			case <-time.After(readerGrace):
			case <-ctx.Done():
			}
		}
	}
	if err != nil {
		return err
	}
	return prune(ctx, dir, current, want, subPathsBeside(target))
}

// prune removes the links and generations that are out of use.
func prune(ctx context.Context, dir, current string, want content, bound map[inode]bool) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		path := filepath.Join(dir, name)
		if _, wanted := want[name]; wanted || name == dataLink || name == current || holdsAny(path, bound) {
			continue
		}
		_, removeErr := rmtree.RemoveContext(ctx, path, rmtree.Options{Scan: rmtree.ScanNone})
		err = errors.Join(err, removeErr)
	}
	return err
}

type inode struct {
	major, minor uint32
	number       uint64
}

func inodeOf(path string) (inode, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat)
	return inode{stat.Dev_major, stat.Dev_minor, stat.Ino}, err
}

// subPathsBeside returns what the target's subPaths show. Their generation has
// to stay: a bound directory would be emptied, and the kernel refuses to bind
// a deleted file again, as each start of a container does.
func subPathsBeside(target string) map[inode]bool {
	bound := map[inode]bool{}
	entries, _ := os.ReadDir(filepath.Dir(target))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), layout.SubPathPrefix) {
			if id, err := inodeOf(filepath.Join(filepath.Dir(target), entry.Name())); err == nil {
				bound[id] = true
			}
		}
	}
	return bound
}

func holdsAny(dir string, inodes map[inode]bool) (found bool) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		id, err := inodeOf(path)
		found = found || err == nil && inodes[id]
		return nil
	})
	return found
}
