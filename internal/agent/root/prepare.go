package root

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/mounts"
)

// Prepare makes the root's directories, and sees to it that mounts made in them
// propagate. It can be repeated, also after it was cut off.
func (r *Root) Prepare() error {
	// On a mount that is shared already, nothing would fail before the first publish.
	if !mayMount() {
		return explain(r.Path, unix.EPERM)
	}
	for _, name := range []string{layout.Staging, layout.Workloads, layout.Drivers, layout.Volumes, layout.Quarantine} {
		path := filepath.Join(r.Path, name)
		// A stat could wait on what is mounted there.
		if _, mounted, _ := mounts.At(path); mounted {
			continue
		}
		// The pool may be a link to a disk that is missing, which stops only its own volumes.
		if _, err := os.Readlink(path); err == nil && name == layout.Volumes {
			continue
		}
		if err := durable.MakeDir(path); err != nil {
			return explain(r.Path, err)
		}
	}
	if err := r.share(); err != nil {
		return explain(r.Path, err)
	}
	pool.Learn(r.Path)
	return r.saveHome()
}

// mayMount is always true for root, whose drivers may mount even if belay cannot.
func mayMount() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || unix.Geteuid() == 0 || sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

func (r *Root) share() error {
	fd, err := unix.Open(r.Path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	holder, isRoot, err := mounts.Of(fd)
	// In a chroot, the table may not list the mount that holds the root.
	if err != nil && !errors.Is(err, mounts.ErrUnlisted) {
		return err
	}
	if holder.Shared != 0 {
		return nil
	}
	if !isRoot {
		table, err := mounts.Read()
		if err != nil {
			return err
		}
		if err := unix.Mount(r.Path, r.Path, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return fmt.Errorf("bind it onto itself: %w", err)
		}
		r.dropCovered(fd, holder, table)
	}
	if err := unix.Mount("", r.Path, "", unix.MS_SHARED|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("make it a shared mount: %w", err)
	}
	return nil
}

// dropCovered removes the originals of the mounts that the root's bind copied.
// No path leads to them but the descriptor from before the bind, so they would
// keep their devices and mount points busy for ever. Their copies keep the
// filesystems mounted, and open files go on working.
func (r *Root) dropCovered(before int, holder mounts.Mount, table mounts.Table) {
	covered := table.Under(r.Path)
	for _, m := range covered {
		if m.Parent != holder.ID {
			continue
		}
		path := "/proc/self/fd/" + strconv.Itoa(before) + strings.TrimPrefix(m.Path, r.Path)
		// One that has no copy, or that a user namespace has locked, stays.
		for range covered {
			if _, copied, _ := mounts.At(m.Path); !copied {
				break
			}
			// Unless it is private first, the unmount spreads to the copies.
			err := unix.Mount("", path, "", unix.MS_PRIVATE|unix.MS_REC, "")
			if err == nil {
				err = mount.UnmountTop(path, mount.How{Lazy: true, TrustPath: true})
			}
			if err != nil {
				break
			}
		}
	}
}
