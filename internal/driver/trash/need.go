package trash

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
)

const (
	// reallyFull is the free room below which belay's own records are in danger. It is less
	// than what a reservation leaves, so promising all of a pool does not empty its trash.
	reallyFull = 2 << 20
	// trifle is the part of a disk's margin that is too little to lose a volume for.
	trifle = 64
	// entryRoom is more than the files of one entry take.
	entryRoom = 64 << 10
)

// need is what a disk asks of the trash. The zero value asks for nothing.
type need struct {
	// free is the room that the disk is to have.
	free int64
	// small is the size below which an entry goes last. Unless the disk is full, such
	// entries go only if they reach that size together.
	small int64
	full  bool
}

func (n need) lacking(dir string) int64 {
	switch free, size, lacksInodes, ok := space(dir); {
	case !ok || n.free == 0:
		return 0
	case lacksInodes:
		return size
	default:
		return n.free - free
	}
}

// needOf says what a directory's disk needs. Leaving, unless it is empty, is the path of
// data that is about to go to the trash.
func (t Trash) needOf(dir, leaving string) need {
	free, size, lacksInodes, ok := space(dir)
	if leaving != "" {
		free -= entryRoom
	}
	n := need{free: margin(size), small: margin(size) / trifle, full: lacksInodes || free < reallyFull}
	if !ok || !n.full && free >= n.free {
		return need{}
	}
	if t.onlyPromised(dir, leaving, size-free) {
		n.free = reallyFull
	}
	return n
}

// onlyPromised reports whether reserved images take most of what is used on a directory's
// disk, and neither a volume nor the system writes there without a reserve.
func (t Trash) onlyPromised(dir, leaving string, used int64) bool {
	if sameDisk(dir, "/") || sameDisk(dir, "/var") {
		return false
	}
	var promised int64
	for _, volumes := range t.Dirs {
		for _, parent := range []string{volumes, filepath.Join(filepath.Dir(volumes), builtin.EmptyDir)} {
			if !sameDisk(dir, parent) {
				continue
			}
			files, _ := os.ReadDir(parent) // what cannot be read counts as others' use
			for _, file := range files {
				path := filepath.Join(parent, file.Name())
				bytes, grows := reserveOf(path)
				if grows && path != leaving && !strings.HasPrefix(file.Name(), ".") {
					return false
				}
				promised += bytes
			}
		}
	}
	for _, e := range t.sharing(dir) {
		bytes, _ := reserveOf(e.path(dataFile))
		promised += bytes
	}
	return promised > used/2
}

// reserveOf returns the size of a reserved image. A directory or a thin image grows instead.
func reserveOf(path string) (bytes int64, grows bool) {
	var stat unix.Stat_t
	switch err := unix.Lstat(path, &stat); {
	case err != nil:
		return 0, false
	case stat.Mode&unix.S_IFMT == unix.S_IFDIR, strings.HasSuffix(path, ".img") && stat.Blocks*512 < stat.Size:
		return 0, true
	default:
		return min(stat.Size, stat.Blocks*512), false
	}
}

// worthEmptying returns the entries that help, in the order in which they go. One whose
// size is nil was too large to measure, or is given up already.
func (n need) worthEmptying(entries []entry, size func(entry) *int64) []entry {
	var large, small []entry
	var sum int64
	for _, e := range entries {
		if bytes := size(e); bytes != nil && *bytes < n.small {
			small, sum = append(small, e), sum+*bytes
		} else {
			large = append(large, e)
		}
	}
	if n.full || sum >= n.small {
		return append(large, small...)
	}
	return large
}

func (e entry) measured() *int64 {
	l, _ := e.label() // without one, the size is unknown
	return l.Bytes
}

// toRelieve returns what a directory's disk needs, and the entries that are to give it.
func (t Trash) toRelieve(dir string) (need, []entry) {
	n := t.needOf(dir, "")
	if n.lacking(dir) <= 0 {
		return n, nil
	}
	return n, n.worthEmptying(t.sharing(dir), entry.measured)
}

// WouldGiveWay reports whether data would have to leave the trash as soon as it was put
// there. It changes nothing.
func (t Trash) WouldGiveWay(ctx context.Context, path string) bool {
	dir := filepath.Dir(path)
	n := t.needOf(dir, path)
	if n == (need{}) || missing(path) {
		return false
	}
	brief, cancel := context.WithTimeout(ctx, measureAtOnce)
	defer cancel()
	newest, bytes := entry{}, measure(brief, path)
	entries := n.worthEmptying(append(t.sharing(dir), newest), func(e entry) *int64 {
		if e == newest {
			return bytes
		}
		return e.measured()
	})
	at, lacking := slices.Index(entries, newest), n.lacking(dir)+entryRoom
	for _, e := range entries[:max(at, 0)] {
		if freed := e.measured(); freed != nil && checkUnused(ctx, e.path(dataFile)) == nil {
			lacking -= *freed
		}
		if lacking <= 0 {
			break
		}
	}
	return at >= 0 && lacking > 0
}
