package container

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

// probeDir is the probe's mount point. It stays, so that a full disk has it too.
const probeDir = "sight"

// mountsEscape reports whether a mount in the root gets a peer in a namespace
// that no scan finds. The kernel lists no peers, but a mount that is made a slave
// has a master only if it had one. So this mounts a probe, takes the copies that
// it can see out of the probe's group, and looks whether any other is left.
func mountsEscape(root string) (escapes bool, err error) {
	dir := filepath.Join(root, probeDir)
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	_ = unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // that of a belay that was killed
	if err := unix.Mount("belay-probe", dir, "tmpfs", unix.MS_RDONLY, ""); err != nil {
		return false, &fs.PathError{Op: "mount on", Path: dir, Err: err}
	}
	defer func() { err = errors.Join(err, unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)) }()
	probe, _, err := mounts.At(dir)
	if err != nil || probe.Shared == 0 {
		return false, err
	}
	scan, err := mounts.ScanNamespaces(context.Background())
	if err != nil {
		return false, err
	}
	for _, peer := range peersOf(scan, probe) {
		_ = makePrivate(peer) // the second scan finds one that has stayed
	}
	if err := unix.Mount("", dir, "", unix.MS_SLAVE, ""); err != nil {
		return false, &fs.PathError{Op: "make a slave of", Path: dir, Err: err}
	}
	if slave, _, err := mounts.At(dir); err != nil || slave.Master == 0 {
		return false, err
	}
	if scan, err = mounts.ScanNamespaces(context.Background()); err != nil {
		return false, err
	}
	// A peer that no path leads to hides any other, which leaves the container's marks to go by.
	return len(peersOf(scan, probe)) == 0 || Marked() || os.Getpid() == 1, nil
}

func peersOf(scan *mounts.Scan, probe mounts.Mount) []mounts.Entry {
	var peers []mounts.Entry
	for _, found := range scan.MountsOf(probe.Origin()) {
		if found.Mount.Shared == probe.Shared && found.Mount.ID != probe.ID {
			peers = append(peers, found)
		}
	}
	return peers
}

// makePrivate enters the mount's namespace on a thread that ends with the call.
func makePrivate(peer mounts.Entry) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread never exits, and /proc/self shows its namespace.
			defer runtime.UnlockOSThread()
			result <- makePrivate(peer)
			return
		}
		result <- makePrivateInside(peer)
	}()
	return <-result
}

func makePrivateInside(peer mounts.Entry) error {
	if !peer.Namespace.Self {
		if len(peer.Namespace.Processes) == 0 {
			return errors.New("its namespace has no process")
		}
		namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", peer.Namespace.Processes[0].PID))
		if err != nil {
			return err
		}
		defer namespace.Close()
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			return err
		}
	}
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, peer.Mount.Path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &stat)
	if err != nil || stat.Mnt_id != uint64(peer.Mount.ID) {
		return errors.Join(errors.New("its path leads to another mount"), err)
	}
	return unix.Mount("", peer.Mount.Path, "", unix.MS_PRIVATE, "")
}
