package mount

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/oserr"
	"github.com/belay-storage/belay/mounts"
)

// How adjusts UnmountTop. The zero value is the safest.
type How struct {
	// TrustPath follows symlinks above the mount point. It is only for
	// directories in which no workload can write.
	TrustPath bool
	// ID, unless zero, is the only mount that may be removed.
	ID int
	// Retry is how long to go on trying a busy mount. Whoever looks at a mount
	// holds it for a moment.
	Retry time.Duration
	// Force fails the calls that wait on the filesystem, through any of its mounts.
	Force bool
	// Lazy detaches a busy mount, which hides its users from every later scan.
	Lazy bool
	// Proc is the one that InNamespace has given, if any.
	Proc Proc
}

// UnmountTop removes the topmost mount on a path, and returns the kernel's own
// error. Every unmount goes through it. It never follows a symlink at the end
// of the path.
func UnmountTop(path string, how How) error {
	at, name := unix.AT_FDCWD, path
	if !how.TrustPath {
		// The parent is pinned, since a descriptor of the mount itself would keep it busy.
		parent, err := openExactly(unix.AT_FDCWD, filepath.Dir(path)+"/")
		if err != nil {
			return err
		}
		defer unix.Close(parent)
		at, name = parent, filepath.Base(path)
		path = how.Proc.file("fd", parent) + "/" + name
	}
	for pause := time.Millisecond; ; pause *= 2 {
		if how.ID != 0 {
			fd, err := how.Proc.openMount(at, name, how.ID)
			if err != nil {
				return err
			}
			unix.Close(fd)
		}
		err := unix.Unmount(path, how.flags()) //nolint:forbidigo // this is the one place
		if !errors.Is(err, unix.EBUSY) || pause > how.Retry {
			return err
		}
		time.Sleep(pause)
	}
}

func (h How) flags() int {
	flags := unix.UMOUNT_NOFOLLOW
	if h.Force {
		flags |= unix.MNT_FORCE
	}
	if h.Lazy {
		flags |= unix.MNT_DETACH
	}
	return flags
}

// Unmount removes every mount stacked on path, and none beneath it. It asks
// their filesystems nothing, so a dead one goes too.
func Unmount(ctx context.Context, path string) error {
	return explain(ctx, path, unstack(path))
}

func unstack(path string) error {
	for {
		switch err := UnmountTop(path, How{TrustPath: true}); {
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
			return nil
		case err != nil:
			return err
		}
	}
}

// UnmountAll undoes the attachment of a tree from CloneAll or CloneRecursive.
func UnmountAll(ctx context.Context, path string) error {
	if _, err := os.Lstat(path + PeerSuffix); err == nil {
		return detachPeer(ctx, path)
	}
	if err := unstack(path); !errors.Is(err, unix.EBUSY) {
		return explain(ctx, path, err)
	}
	under, err := tableUnder(path)
	if err != nil {
		return err
	}
	for _, m := range under {
		if err := UnmountTop(m.Path, How{}); err != nil && !errors.Is(err, unix.ENOENT) {
			return explain(ctx, m.Path, err)
		}
	}
	return Unmount(ctx, path)
}

func tableUnder(path string) (mounts.Table, error) {
	m, err := On(path)
	if m == nil {
		return nil, err
	}
	table, err := mounts.Read()
	return table.Under(m.Path), err
}

func explain(ctx context.Context, path string, err error) error {
	if err == nil {
		return nil
	}
	if !errors.Is(err, unix.EBUSY) {
		return &fs.PathError{Op: "unmount", Path: path, Err: err}
	}
	under, _ := tableUnder(path) // only for the message
	if len(under) == 0 {
		return oserr.Busyf("%s is in use", path)
	}
	if under[0].Path != under[len(under)-1].Path {
		return oserr.Busyf("%s (type %s) is mounted inside the volume, at %s: unmount it and belay will go on",
			under[0].Source, under[0].Type, under[0].Path)
	}
	return oserr.Busyf("%s is in use by %s", path, usersOfMount(ctx, under[0]))
}
