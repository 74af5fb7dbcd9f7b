package points

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/container"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/mounts"
)

// CheckUsersVisible is Busy while processes that belay cannot see may be using the volumes.
func (h *Host) CheckUsersVisible() error {
	if h.usersVisible.Load() {
		return nil
	}
	if err := container.CheckUsersVisible(h.root, pointParents); err != nil {
		return busy(err.Error())
	}
	h.usersVisible.Store(true)
	return nil
}

// conclusive returns a scan unchanged, or Busy if the scan may have missed a mount. A
// process that root may not inspect, such as one outside its user namespace, does not
// count as missed, since its mount table is public and was read.
func (h *Host) conclusive(result *mounts.Scan, err error) (*mounts.Scan, error) {
	if err != nil {
		return nil, err
	}
	if result.Incomplete != nil && !errors.Is(result.Incomplete, fs.ErrPermission) {
		return nil, busy("cannot tell what is mounted in other namespaces: " + result.Incomplete.Error())
	}
	return result, h.CheckUsersVisible()
}

// mountedIn tells a user where a mount is, and how to be rid of it.
func mountedIn(ns *mounts.Namespace, m mounts.Mount) string { return "mounted " + who.Mounted(ns, m) }

// unmountTop takes one mount off its path. It is never lazy, for that would hide
// a user of the volume from everything that looks for one.
func unmountTop(ctx context.Context, m mounts.Mount) error {
	err := mount.UnmountTop(m.Path, mount.How{})
	switch {
	case err == nil, errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
		return nil
	case !errors.Is(err, unix.EBUSY):
		return &fs.PathError{Op: "unmount", Path: m.Path, Err: err}
	}
	if usage, err := mounts.ScanUsage(ctx); err == nil {
		if uses := usage.OfMount(m); len(uses) > 0 {
			return busy(fmt.Sprintf("%s is in use by %s", m.Path, who.Holds(uses[0])))
		}
	}
	return busy(fmt.Sprintf("%s is in use by a process or holds another mount; see belay mounts %[1]s", m.Path))
}

// ContainerLacks returns a message for each option that belay needs to work on a
// root, and that its container was started without.
func ContainerLacks(root string) []string { return container.Lacks(root, pointParents) }
