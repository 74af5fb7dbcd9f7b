package container

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/mounts"
)

// probeDir is the probe's mount point. It stays, so that a full disk has it too.
const probeDir = "sight"

// mountsEscape reports whether mounts in the root propagate to a namespace that no scan
// finds. The kernel lists no peers, but a mount that is made a slave gets a master only if
// it had a peer. So this mounts a probe, makes every copy that it can see private, and
// then checks whether the probe still has a peer.
func mountsEscape(root string) (escapes bool, err error) {
	dir := filepath.Join(root, probeDir)
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	_ = mount.UnmountTop(dir, mount.How{Lazy: true, TrustPath: true}) // that of a belay that was killed
	if err := unix.Mount("belay-probe", dir, "tmpfs", unix.MS_RDONLY, ""); err != nil {
		return false, &fs.PathError{Op: "mount on", Path: dir, Err: err}
	}
	defer func() { err = errors.Join(err, mount.UnmountTop(dir, mount.How{Lazy: true, TrustPath: true})) }()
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
	scan, err = mounts.ScanNamespaces(context.Background())
	if err != nil {
		return false, err
	}
	// A peer that could not be made private may hide an unseen one. In that case, go by
	// whether this looks like a container.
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

func makePrivate(peer mounts.Entry) error {
	return mount.InNamespace(peer.Namespace, func(proc mount.Proc) error {
		fd, err := proc.OpenMount(peer.Mount.Path, peer.Mount.ID)
		if err != nil {
			return err
		}
		unix.Close(fd)
		return unix.Mount("", peer.Mount.Path, "", unix.MS_PRIVATE, "")
	})
}
