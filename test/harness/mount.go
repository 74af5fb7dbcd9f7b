package harness

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// MountID identifies the mount at a path, and does not wait on one that hangs.
// It is never used twice in a boot, on kernels since 6.8.
func MountID(path string) (uint64, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID_UNIQUE, &stat)
	if err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		err = fmt.Errorf("nothing is mounted at %s", path)
	}
	return stat.Mnt_id, err
}
