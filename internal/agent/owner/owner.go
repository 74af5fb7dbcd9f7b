// Package owner finds the processes in the mount namespace that owns a
// workload, and proves when there are none.
package owner

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/root"
)

// firstPIDNamespace is the inode number of the one that sees every process.
const firstPIDNamespace = 0xEFFFFFFC

// Of identifies the namespaces of a process. While the file is open the mount
// namespace exists, so no other can take its number.
func Of(pid int) (api.Owner, *os.File, error) {
	boot, err := root.BootID()
	if err != nil {
		return api.Owner{}, nil, err
	}
	dir := fmt.Sprintf("/proc/%d", pid)
	pids, err := inode(dir + "/ns/pid")
	if err != nil {
		return api.Owner{}, nil, err
	}
	file, err := os.Open(dir + "/ns/mnt")
	if err != nil {
		return api.Owner{}, nil, err
	}
	mounts, err := identify(file)
	if err != nil {
		return api.Owner{}, nil, errors.Join(err, file.Close())
	}
	return api.Owner{Boot: boot, MountNamespace: mounts.inode, MountNamespaceID: mounts.id, PIDNamespace: pids}, file, nil
}

// Verdict says whether an owner is alive. If Err is set, that is unknown.
type Verdict struct {
	Alive bool
	Err   error
}

// Check says whether each owner's namespace has a process, with one look at
// /proc for all. A verdict is dead without an error only when that is proven.
func Check(owners []api.Owner) []Verdict {
	verdicts := make([]Verdict, len(owners))
	boot, err := root.BootID()
	var found *processScan
	for i, owner := range owners {
		switch {
		case err != nil:
			verdicts[i].Err = err
		case owner.Boot == "" || owner.MountNamespace == 0:
			verdicts[i].Err = errors.New("the owner names no boot or no namespace")
		case owner.Boot == boot:
			if found == nil {
				found = scanProcesses(owners)
			}
			verdicts[i] = found.verdict(owner)
		}
	}
	return verdicts
}

// Processes returns those in the owner's namespace that the caller may look
// at, as it may at any that it started. The error is ErrUnsettled if there may
// be more.
func Processes(owner api.Owner) ([]int, error) {
	found := scanProcesses([]api.Owner{owner})
	return found.members(owner), found.failure
}

// Has reports whether a process is in the owner's namespace.
func Has(owner api.Owner, pid int) bool {
	c := newProcessScan([]api.Owner{owner})
	c.visit(pid)
	return slices.Contains(c.members(owner), pid)
}

// namespace is a mount namespace. Its inode number is used again once it has
// gone; its id never is, but is zero on older kernels.
type namespace struct{ inode, id uint64 }

func (n namespace) is(owner api.Owner) bool {
	return n.inode == owner.MountNamespace && (n.id == 0 || owner.MountNamespaceID == 0 || n.id == owner.MountNamespaceID)
}

func identify(file *os.File) (namespace, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return namespace{}, err
	}
	n := namespace{inode: stat.Ino}
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, file.Fd(), unix.NS_GET_MNTNS_ID, uintptr(unsafe.Pointer(&n.id)))
	return n, nil
}
