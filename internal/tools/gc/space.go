package gc

import (
	"context"
	"time"

	"golang.org/x/sys/unix"
)

// freeingLag is how long a filesystem is given to free what was deleted. XFS
// and btrfs do that in the background.
const freeingLag = 2 * time.Second

// Space is an amount of room on a filesystem. The larger of its two fields counts.
type Space struct {
	Bytes   int64
	Percent float64
}

// gauge tells how far a filesystem is from having room.
type gauge struct {
	dir    int
	want   int64
	dryRun bool
	// start is what would be available had the run freed nothing.
	start int64
}

func newGauge(dir int, want Space, dryRun bool) (*gauge, error) {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(dir, &fs); err != nil {
		return nil, err
	}
	// As for df, the blocks reserved for root are neither free nor part of the whole.
	whole := float64(fs.Blocks-fs.Bfree+fs.Bavail) * float64(fs.Frsize)
	return &gauge{dir: dir, want: max(want.Bytes, int64(whole*want.Percent/100)), dryRun: dryRun, start: available(&fs)}, nil
}

func available(fs *unix.Statfs_t) int64 { return int64(fs.Bavail * uint64(fs.Frsize)) }

// short returns how many bytes are missing, once the run has deleted freed.
func (g *gauge) short(ctx context.Context, freed int64) int64 {
	expected := g.start + freed
	for deadline := time.Now().Add(freeingLag); !g.dryRun; time.Sleep(freeingLag / 100) {
		var fs unix.Statfs_t
		if unix.Fstatfs(g.dir, &fs) != nil {
			break
		}
		now := available(&fs)
		if now >= g.want || expected < g.want {
			return max(0, g.want-now)
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			g.start = now - freed // Snapshots or other writers have taken the difference.
			return g.want - now
		}
	}
	return max(0, g.want-expected)
}
