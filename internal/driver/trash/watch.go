package trash

import (
	"context"
	"time"
)

const (
	shortestPause = 25 * time.Millisecond
	longestPause  = 5 * time.Second
	// stuckPause follows a look at which the trash could not give way, or had no cause to.
	stuckPause = time.Second
	// suddenRate is how many bytes a second a writer that has just begun is taken to write.
	suddenRate = 512 << 20
)

// reading is how much was free on a disk, and when.
type reading struct {
	free int64
	at   time.Time
}

// pauseAfter lets a writer use a quarter of the free room before the next look.
func (r reading) pauseAfter(last reading) time.Duration {
	rate := float64(suddenRate)
	if passed := r.at.Sub(last.at).Seconds(); passed > 0 {
		rate = max(rate, float64(last.free-r.free)/passed)
	}
	seconds := min(float64(r.free)/4/rate, longestPause.Seconds())
	return max(time.Duration(seconds*float64(time.Second)), shortestPause)
}

// Watch has the trash give way whenever one of its disks is nearly full, until the context
// ends. It asks for the trash at each look, since pools come and go.
func Watch(ctx context.Context, current func() Trash) {
	readings := map[string]reading{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(current().watchOnce(ctx, readings)):
		}
	}
}

// watchOnce returns how long the next look can wait.
func (t Trash) watchOnce(ctx context.Context, readings map[string]reading) time.Duration {
	pause := longestPause
	for _, dir := range t.Dirs {
		if missing(string(binOf(dir))) {
			continue
		}
		// An entry that is begun is deleted whole. A failure is reported by Tend.
		err := t.Relieve(context.WithoutCancel(ctx), dir)
		_, more := t.toRelieve(dir)
		switch free, _, _, ok := space(dir); {
		case !ok:
		case err != nil, NearlyFull(dir) && len(more) == 0:
			pause = min(pause, stuckPause)
		default:
			now := reading{free, time.Now()}
			pause, readings[dir] = min(pause, now.pauseAfter(readings[dir])), now
		}
	}
	return pause
}
