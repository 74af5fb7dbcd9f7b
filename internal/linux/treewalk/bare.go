package treewalk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// OpenBare opens the directory at as it would be with nothing mounted beneath
// it, and so shows what mounts hide. It takes the right to mount. The copy of
// the mount that it makes is in no namespace, and goes when it is closed.
func OpenBare(at int) (int, error) {
	fd, err := unix.OpenTree(at, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if errors.Is(err, unix.EINVAL) {
		return closed, errors.New("its mount is unbindable, or this user namespace may not uncover what is beneath it")
	}
	if err != nil {
		return closed, os.NewSyscallError("open_tree", err)
	}
	// Kernels before 5.12 lack this call, and propagate nothing into such a copy anyway.
	_ = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Propagation: unix.MS_PRIVATE})
	return fd, nil
}
