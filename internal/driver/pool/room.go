package pool

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// Headroom is what no reserve takes, so that belay can go on keeping records.
const Headroom = 4 << 20

// Free returns how much can still be reserved in a directory. It only measures.
func Free(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, &fs.PathError{Op: "measure", Path: dir, Err: err}
	}
	if stat.Blocks == 0 { // a filesystem with no limit, such as a tmpfs of size 0
		return 1 << 62, nil
	}
	return int64(stat.Bavail)*int64(stat.Bsize) - Headroom, nil //nolint:unconvert // Bsize is narrower on some machines
}

// Room is how every reservation asks for the bytes that it needs, in one of the pool's
// directories. It returns how much can be reserved there, which may be less.
func (p Pool) Room(dir string, _ int64) (int64, error) { return Free(dir) }
