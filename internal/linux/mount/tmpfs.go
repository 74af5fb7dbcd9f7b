package mount

import (
	"fmt"
	"io/fs"
	"strconv"

	"golang.org/x/sys/unix"
)

// GrowTmpfs raises the size of the tmpfs that is mounted on target. It never lowers it.
func GrowTmpfs(target string, size int64) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(target, &stat); err != nil {
		return &fs.PathError{Op: "measure", Path: target, Err: err}
	}
	if stat.Blocks*uint64(stat.Bsize) >= uint64(size) {
		return nil
	}
	fd, err := unix.Fspick(unix.AT_FDCWD, target, unix.FSPICK_CLOEXEC|unix.FSPICK_SYMLINK_NOFOLLOW)
	if err == nil {
		defer unix.Close(fd)
		err = unix.FsconfigSetString(fd, "size", strconv.FormatInt(size, 10))
	}
	if err == nil {
		err = unix.FsconfigReconfigure(fd)
	}
	if err != nil {
		return fmt.Errorf("raise the size of %s: %w", target, err)
	}
	return nil
}
