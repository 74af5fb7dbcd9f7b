package gc

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

const (
	sandboxesAtOnce = 8
	// headStart is how long a sandbox may make no progress before work on the next one starts.
	headStart = 500 * time.Millisecond
)

// stallTimeout is how long a sandbox may make no progress before a run ends without it.
var stallTimeout = time.Minute

type pace struct {
	width        int
	stallTimeout time.Duration
	// enough, if set, is asked before each sandbox.
	enough func() bool
}

// each works on the named sandboxes, and returns those that were not needed.
func (r *run) each(ctx context.Context, names []string, pace pace, work func(*task, context.Context) Sandbox, done func(Sandbox)) []string {
	turns := make(chan struct{}, pace.width)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	for i, name := range names {
		turns <- struct{}{}
		if ctx.Err() != nil {
			break
		}
		if pace.enough != nil && pace.enough() {
			return names[i:]
		}
		watchers.Go(func() {
			yield := sync.OnceFunc(func() { <-turns })
			defer yield()
			done(r.watch(ctx, name, pace.stallTimeout, work, yield))
		})
	}
	return nil
}

// watch runs work on a goroutine of its own, and abandons that if it stalls.
func (r *run) watch(ctx context.Context, name string, stallTimeout time.Duration, work func(*task, context.Context) Sandbox, yield func()) Sandbox {
	t := &task{run: r, name: name, path: r.prefix + name}
	stuck := t.blocked(keep(t.path, Stuck, mounts.Process{}, "a filesystem in it does not answer"))
	_, working := r.working.LoadOrStore(name, true)
	if working {
		return stuck
	}
	var err error
	t.at, err = unix.FcntlInt(uintptr(r.dir), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		r.working.Delete(name)
		return t.blocked(keepFailed(t.path, err))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result := make(chan Sandbox, 1)
	go func() {
		sandbox := work(t, ctx)
		unix.Close(t.at)
		r.working.Delete(name)
		result <- sandbox
	}()
	var steps int64
	for moved := time.Now(); time.Since(moved) < stallTimeout; {
		select {
		case sandbox := <-result:
			return sandbox
		case <-time.After(headStart):
		}
		switch now := t.steps.Load(); {
		case now != steps:
			steps, moved = now, time.Now()
		case ctx.Err() != nil:
			return stuck
		case !t.keepsTurn.Load():
			yield()
		}
	}
	return stuck
}
