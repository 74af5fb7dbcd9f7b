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

	"github.com/belay-storage/belay/internal/linux/oserr"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/mounts"
)

// PeerSuffix names an empty file beside a mount point, which records that the mount is a
// peer of the host's mounts. It is made before the mount, and removed after it.
const PeerSuffix = ".tied"

// Propagation is which mount events pass between a bind and its source.
type Propagation uint8

const (
	// Private passes no event.
	Private Propagation = iota
	// Slave passes the source's events to the bind.
	Slave
	// Peer passes events both ways.
	Peer
)

// Recursion is how a recursive bind treats the mounts beneath its source.
type Recursion struct {
	Propagation Propagation
	// TopOnly leaves them writable in a bind that is read-only.
	TopOnly bool
}

// CloneRecursive returns a bind of source and of the mounts beneath it. Attach a
// Peer with AttachPeer, so that it can be removed without harm to its source.
func CloneRecursive(source *os.File, options Options, recursion Recursion) (*Tree, error) {
	if err := checkBindable(source); err != nil {
		return nil, err
	}
	// A clone starts as a peer, so that needs no flag.
	propagation := map[Propagation]uint64{Private: unix.MS_PRIVATE, Slave: unix.MS_SLAVE, Peer: 0}[recursion.Propagation]
	if !recursion.TopOnly || !options.ReadOnly() {
		return clone(source, options, unix.AT_RECURSIVE, propagation)
	}
	options.Set &^= unix.MOUNT_ATTR_RDONLY
	tree, err := clone(source, options, unix.AT_RECURSIVE, propagation)
	if err != nil {
		return nil, err
	}
	if err := unix.MountSetattr(tree.fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		tree.Close()
		return nil, oserr.Invalidf("recursiveReadOnly: Disabled needs Linux 5.12 (mount_setattr: %v): leave it out", err)
	}
	return tree, nil
}

// AttachPeer is Attach for a tree that is a peer of the host's mounts.
func (t *Tree) AttachPeer(target string) error {
	if err := MakePoint(target+PeerSuffix, false); err != nil {
		return err
	}
	return t.Attach(target)
}

// detachPeer removes a tree from AttachPeer. An unmount in it would take the host's
// own mounts with it, and making it private first would strand its copies in
// other namespaces. But removing a mount point, from a namespace where it is
// none, detaches its mounts everywhere in one step and propagates nothing.
func detachPeer(ctx context.Context, path string) error {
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
	return os.Remove(path + PeerSuffix)
}

// dropCopies unmounts, in a scratch namespace, what is at each path with a suffix.
func dropCopies(suffix string) error {
	table, err := mounts.Read()
	for _, m := range table {
		for strings.HasSuffix(m.Path, suffix) && UnmountTop(m.Path, How{Lazy: true}) == nil {
			continue
		}
	}
	// No path leads to a copy that is covered. A user namespace refuses this.
	_ = UnmountTop("/", How{Lazy: true, TrustPath: true})
	return err
}

// checkUnused fails if the tree is in use. Unlike an unmount, removing a mount point would
// not answer EBUSY.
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
			return oserr.Busyf("%s is in use by %s", path, who.Holds(uses[0]))
		}
	}
	return nil
}
