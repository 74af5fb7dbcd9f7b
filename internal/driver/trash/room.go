package trash

import (
	"context"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A disk is nearly full with less than a fifth free, within these bounds. The margin is what
// a writer can fill while the trash is being emptied, so a large disk needs no more than seconds of it.
const (
	leastMargin = 8 << 20
	mostMargin  = 16 << 30
	// inodeMargin is how many files it must still be able to make.
	inodeMargin = 64
)

// space returns a filesystem's figures in bytes, and false if it has no limit or gives no answer.
func space(dir string) (free, size int64, lacksInodes, ok bool) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil || stat.Blocks == 0 {
		return 0, 0, false, false
	}
	block := int64(stat.Bsize) //nolint:unconvert // Bsize is narrower on some machines
	return int64(stat.Bavail) * block, int64(stat.Blocks) * block, stat.Files > 0 && stat.Ffree < inodeMargin, true
}

func margin(size int64) int64 { return min(max(size/5, leastMargin), mostMargin) }

// shortfall returns the bytes that a disk must gain to be no longer nearly full.
func shortfall(dir string) int64 {
	switch free, size, lacksInodes, ok := space(dir); {
	case !ok:
		return 0
	case lacksInodes:
		return size
	default:
		return margin(size) - free
	}
}

// NearlyFull reports whether the trash may have to give way on a directory's disk.
func NearlyFull(dir string) bool { return shortfall(dir) > 0 }

// Relieve empties entries on a directory's disk until that has the room that its writers need.
func (t Trash) Relieve(ctx context.Context, dir string) error {
	need, entries := t.toRelieve(dir)
	return giveWay(ctx, dir, entries, func() int64 { return need.lacking(dir) })
}

// EmptyOldest empties the oldest entry that it can on a directory's disk, and reports
// whether there was one.
func (t Trash) EmptyOldest(ctx context.Context, dir string) bool {
	for _, e := range t.sharing(dir) {
		if e.empty(ctx) == nil {
			return true
		}
	}
	return false
}

// MakeRoom empties the oldest entries on a directory's disk until that has the bytes
// free. If it would lack them even with no trash, nothing is emptied, and the result
// is what the trash could give.
func (t Trash) MakeRoom(ctx context.Context, dir string, bytes int64) (unused int64, err error) {
	lacking := func() int64 {
		free, _, _, ok := space(dir)
		if !ok {
			return 0
		}
		return bytes - free
	}
	var enough []entry
	sizes := map[entry]int64{}
	for _, e := range t.sharing(dir) {
		if unused >= lacking() {
			break
		}
		if e.offered() && checkUnused(ctx, e.path(dataFile)) != nil {
			continue
		}
		size, err := e.size(ctx)
		if err != nil {
			return 0, err
		}
		enough, sizes[e], unused = append(enough, e), size, unused+size
	}
	if unused < lacking() {
		return unused, nil
	}
	// An older entry stays if the later ones, which must go anyway, give enough without it.
	var needed []entry
	spare := unused - lacking()
	for _, e := range slices.Backward(enough) {
		if sizes[e] <= spare && e.offered() {
			spare -= sizes[e]
		} else {
			needed = append(needed, e)
		}
	}
	slices.Reverse(needed)
	// Those that were spared come last, in case the others free less than they measured.
	spared := slices.DeleteFunc(enough, func(e entry) bool { return slices.Contains(needed, e) })
	return 0, giveWay(ctx, dir, append(needed, spared...), lacking)
}

// sharing returns the entries on a directory's disk: first those that are given up
// already, and then the rest, oldest first.
func (t Trash) sharing(dir string) []entry {
	others := slices.DeleteFunc(slices.Clone(t.Dirs), func(other string) bool { return !sameDisk(dir, other) })
	entries, _ := Trash{others}.entries() // a bin that cannot be read gives no room, and Tend reports it
	var givenUp, offered []entry
	for _, e := range entries {
		// The lock waits for a Put that is under way.
		_ = e.bin.locked(func() error {
			if e.offered() {
				offered = append(offered, e)
			} else {
				givenUp = append(givenUp, e)
			}
			return nil
		})
	}
	return append(givenUp, offered...)
}

func sameDisk(a, b string) bool {
	var x, y unix.Stat_t
	return unix.Stat(a, &x) == nil && unix.Stat(b, &y) == nil && x.Dev == y.Dev
}

// giveWay empties entries in turn while room is lacking. Some filesystems show freed room
// only later, so it also stops once it has deleted as much as was lacking.
func giveWay(ctx context.Context, dir string, entries []entry, lacking func() int64) error {
	var failures []error
	left := lacking()
	for _, e := range entries {
		if left <= 0 || lacking() <= 0 || ctx.Err() != nil {
			break
		}
		l, _ := e.label() // an entry of unknown size is not counted
		if err := e.empty(ctx); err != nil {
			failures = append(failures, err)
		} else if l.Bytes != nil {
			left -= *l.Bytes
		}
	}
	if len(entries) > 0 && lacking() > 0 && ctx.Err() == nil {
		failures = append(failures, syncDisk(dir))
	}
	return errors.Join(failures...)
}

// syncDisk has the filesystem count the room that was freed.
func syncDisk(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
}
