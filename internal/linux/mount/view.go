package mount

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/mounts"
)

// TiedSuffix names the empty file beside a mount point that says that its tree
// is a peer of the host's mounts. It is made before the mount, and goes after.
const TiedSuffix = ".tied"

// View is how a bind follows its source.
type View struct {
	Propagation api.Propagation
	// TopOnly keeps a wish to be read-only from the mounts beneath the source.
	TopOnly bool
}

// CloneView returns a bind of source and of the mounts beneath it. One that is
// Bidirectional goes on a point of the root only by AttachTied.
func CloneView(source *os.File, options Options, view View) (*Tree, error) {
	if err := checkBindable(source); err != nil {
		return nil, err
	}
	// A clone starts as a peer, which is what Bidirectional is.
	propagation := map[api.Propagation]uint64{"": unix.MS_PRIVATE, api.HostToContainer: unix.MS_SLAVE}[view.Propagation]
	if !view.TopOnly || !options.ReadOnly() {
		return clone(source, options, unix.AT_RECURSIVE, propagation)
	}
	options.Set &^= unix.MOUNT_ATTR_RDONLY
	tree, err := clone(source, options, unix.AT_RECURSIVE, propagation)
	if err != nil {
		return nil, err
	}
	if err := unix.MountSetattr(tree.fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		tree.Close()
		return nil, base.Errorf(driver.Rejected, "recursiveReadOnly: Disabled needs Linux 5.12 (mount_setattr: %v): leave it out", err)
	}
	return tree, nil
}

// AttachTied is Attach for a tree that is a peer of the host's mounts.
func (t *Tree) AttachTied(target string) error {
	if err := MakePoint(target+TiedSuffix, false); err != nil {
		return err
	}
	return t.Attach(target)
}

// untie removes a tree from AttachTied. An unmount in it would take the host's
// own mounts with it, and making it private first would strand its copies in
// other namespaces. But removing a mount point, from a namespace where it is
// none, detaches its mounts everywhere in one step and propagates nothing.
func untie(ctx context.Context, path string) error {
	if err := checkUnused(ctx, path); err != nil {
		return err
	}
	dir, err := Open(filepath.Dir(path), unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer dir.Close()
	name := filepath.Base(path)
	err = inScratchNamespace(func() error {
		if err := dropCopies("/" + filepath.Base(dir.Name()) + "/" + name); err != nil {
			return err
		}
		err := unix.Unlinkat(int(dir.Fd()), name, unix.AT_REMOVEDIR)
		if errors.Is(err, unix.ENOTDIR) {
			err = unix.Unlinkat(int(dir.Fd()), name, 0)
		}
		return err
	})
	// Files in a bare mount point are for the quarantine.
	if m, _ := On(path); err != nil && m != nil {
		return fmt.Errorf("detach the bidirectional mount at %s: %w; without disturbing the host's mounts, "+
			"`mount --make-rprivate %[1]s && umount -R %[1]s` removes it", path, err)
	}
	return os.Remove(path + TiedSuffix)
}

// dropCopies unmounts, in a scratch namespace, what is at each path with a suffix.
func dropCopies(suffix string) error {
	table, err := mounts.Read()
	for _, m := range table {
		for strings.HasSuffix(m.Path, suffix) && unix.Unmount(m.Path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil {
			continue
		}
	}
	// No path leads to a copy that is covered. A user namespace refuses this.
	_ = unix.Unmount("/", unix.MNT_DETACH)
	return err
}

// checkUnused stands in for the EBUSY that an unmount would give.
func checkUnused(ctx context.Context, path string) error {
	under, err := tableUnder(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(under) == 0 {
		return nil
	}
	if err != nil {
		return err
	}
	usage, err := mounts.ScanUsage(ctx)
	if err != nil {
		return err
	}
	for _, m := range under {
		if uses := usage.OfMount(m); len(uses) > 0 {
			return base.Errorf(driver.Busy, "%s is in use by %s", path, uses[0])
		}
	}
	return nil
}
