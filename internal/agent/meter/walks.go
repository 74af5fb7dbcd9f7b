package meter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/flight"
	"github.com/belay-storage/belay/internal/linux/treewalk"
)

const (
	// longestWalk bounds a walk that nobody waits for.
	longestWalk = 10 * time.Minute
	// forgetAfter bounds both the age of a figure and the memory of volumes that are gone.
	forgetAfter = 24 * time.Hour
)

// walks counts the files of dir volumes. A request walks only within its budget. What
// it could not finish is walked after it, one volume at a time, for the next request.
type walks struct {
	mu sync.Mutex
	// last is keyed by path.
	last    map[string]walk
	queue   []string
	queued  map[string]bool
	running bool
}

// walk is one count of a volume.
type walk struct {
	usage api.Usage
	ended time.Time
	took  time.Duration
	// cut is set if it ran out of time.
	cut bool
}

func (w *walks) measure(ctx context.Context, r Request) []api.Usage {
	w.forget()
	usages := make([]api.Usage, len(r.Dirs))
	flight.Each(len(r.Dirs), func(i int) {
		if err := base.CheckHandle(builtin.Dir, r.Dirs[i]); err != nil {
			usages[i] = unknown(err)
			return
		}
		path := r.Pool.Data(builtin.Dir, r.Dirs[i])
		usages[i] = w.measureOne(ctx, path, r)
		usages[i].Directory = path
	})
	return usages
}

func (w *walks) measureOne(ctx context.Context, path string, r Request) api.Usage {
	w.mu.Lock()
	last, known := w.last[path]
	queued := w.queued[path]
	w.mu.Unlock()
	switch {
	case known && (queued || time.Since(last.ended) < time.Duration(r.Rest)*last.took):
		return last.earlier()
	case ctx.Err() == nil && last.took < r.Budget:
		now := count(ctx, path)
		if !now.cut {
			w.remember(path, now)
			return now.usage
		}
		if !known {
			w.remember(path, now)
			last, known = now, true
		}
	}
	w.later(path)
	if !known {
		return noTime
	}
	return last.earlier()
}

func (w walk) earlier() api.Usage {
	w.usage.Measured = w.ended.UTC()
	return w.usage
}

func (w *walks) remember(path string, done walk) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last[path] = done
}

func (w *walks) forget() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.last == nil {
		w.last, w.queued = map[string]walk{}, map[string]bool{}
	}
	old := time.Now().Add(-forgetAfter)
	maps.DeleteFunc(w.last, func(_ string, done walk) bool { return done.ended.Before(old) })
}

func (w *walks) later(path string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.queued[path] {
		w.queue, w.queued[path] = append(w.queue, path), true
	}
	if !w.running {
		w.running = true
		go w.drain()
	}
}

func (w *walks) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.queue) > 0 {
		path := w.queue[0]
		w.queue = w.queue[1:]
		w.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), longestWalk)
		done := count(ctx, path)
		cancel()
		w.mu.Lock()
		w.last[path] = done
		delete(w.queued, path)
	}
	w.running = false
}

// count adds up a volume's files, as far as it gets before ctx ends. It reads the
// data and not the mount, which it would keep busy.
func count(ctx context.Context, path string) walk {
	began := time.Now()
	used, err := treewalk.Space(ctx, path)
	done := walk{usage: api.Usage{State: api.UsagePartial, Used: &used}, ended: time.Now(), took: time.Since(began)}
	switch {
	case err == nil:
		done.usage.State = api.UsageMeasured
	case errors.Is(err, ctx.Err()):
		done.cut, done.usage.Reason = true, "there was no time to count all its files; under belay serve the count goes on, or run du -sx "+path
	case errors.Is(err, unix.EXDEV):
		done.usage.Reason = "what is mounted in " + path + " is not counted"
	case used == 0:
		done.usage = unknown(fmt.Errorf("%s: %w", path, err))
	default:
		done.usage.Reason = fmt.Sprintf("a part of %s cannot be read: %v", path, err)
	}
	return done
}
