package pool

import (
	"context"
	"io/fs"
	"math"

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
// directories. The trash gives way if that is enough. Room returns how much can be
// reserved there; if that is less than the need, it includes what the trash could give.
func (p Pool) Room(dir string, need int64) (int64, error) {
	if free, err := Free(dir); err != nil || free >= need {
		return free, err
	}
	all, _ := AllTrash(p.Root) // a pool that cannot be reached has no room to give
	// An entry that cannot be emptied gives no room either, and is reported when it is tended.
	unused, _ := all.MakeRoom(context.Background(), dir, min(need, math.MaxInt64-Headroom)+Headroom)
	free, err := Free(dir)
	return min(free+unused, max(free, need-1)), err
}
