package engine

import (
	"errors"
	"time"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/store"
)

const (
	firstDelay = 100 * time.Millisecond
	lastDelay  = time.Minute
	// busyDelay is the longest wait for something on this node that raises no
	// event when it ends.
	busyDelay = 2 * time.Second
)

// failure is a step that is backing off.
type failure struct {
	err   error
	delay time.Duration
	until time.Time // zero if only a reset ends it
}

// stale reports a step that lost a compare-and-swap. That is no fault: the
// event that brings the newer object ends its backoff.
func (f *failure) stale() bool { return errors.Is(f.err, store.ErrConflict) }

func (e *Engine) settle(u *unit, step string, err error) {
	if err == nil || u.changed && errors.Is(err, store.ErrConflict) {
		delete(u.failures, step)
		return
	}
	f := &failure{err: err, delay: firstDelay}
	if previous := u.failures[step]; previous != nil {
		f.delay = min(2*previous.delay, lastDelay)
	}
	code := driver.CodeOf(err)
	switch code {
	case driver.Busy:
		f.delay = min(f.delay, busyDelay)
	case driver.Rejected:
		f.delay = lastDelay
	}
	if code != driver.Unimplemented {
		f.until = e.now.Add(f.delay - time.Duration(e.random.Int64N(int64(f.delay/4))))
	}
	if u.failures == nil {
		u.failures = map[string]*failure{}
	}
	u.failures[step] = f
}

// due reports whether a step may be tried, and otherwise sets a timer for when.
func (e *Engine) due(u *unit, step string) bool {
	switch f := u.failures[step]; {
	case f == nil:
		return true
	case f.until.IsZero():
		return false
	case f.until.After(e.now):
		e.wakeAt(u, f.until)
		return false
	default:
		return true
	}
}
