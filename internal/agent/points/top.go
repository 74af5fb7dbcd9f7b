package points

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/annotation"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
)

const lostAndFound = "lost+found"

// giveTop gives the top directory of a new volume its owner, durably. It leaves a volume
// with files alone, since a restored store may take a used volume for new.
func giveTop(fd int, owner string) error {
	if owner == "" {
		return nil
	}
	ids, err := annotation.ParseOwner(owner)
	if err != nil {
		return base.Errorf(driver.Rejected, "%v", err)
	}
	top, err := os.OpenFile(byDescriptor(fd), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer top.Close()
	entries, err := top.Readdirnames(0)
	// Some filesystems show entries of their own, such as .snapshot.
	isData := func(name string) bool { return name != lostAndFound && !strings.HasPrefix(name, ".") }
	if err != nil || slices.ContainsFunc(entries, isData) {
		return err
	}
	info, err := top.Stat()
	if err != nil {
		return err
	}
	// Databases want an empty directory. This removes none that has files, and fsck makes another.
	_ = unix.Unlinkat(fd, lostAndFound, unix.AT_REMOVEDIR)
	err = top.Chown(ids.User, ids.Group)
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOTSUP) {
		return base.Errorf(driver.Rejected, "the volume's filesystem does not let root give it the owner %s; "+
			"allow that (on NFS, with no_root_squash), or apply the claim without belay/owner", owner)
	}
	if err != nil {
		return err
	}
	// A volume without an owner is writable by all, which this one has no need to be.
	return errors.Join(top.Chmod(info.Mode()&^0o002), top.Sync())
}
