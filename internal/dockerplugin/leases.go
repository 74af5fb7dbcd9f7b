package dockerplugin

import (
	"slices"
	"sync"
	"time"
)

// maxLease bounds what other volumes' slow mounts can add to a lease.
const maxLease = 10 * time.Minute

// leases keeps volumes through the time in which the kernel cannot show their
// containers: from a Mount until the container has bound the path.
type leases struct {
	grace time.Duration
	now   func() time.Time
	// settled is when what an earlier belay promised has run out.
	settled time.Time

	mu   sync.Mutex
	live []*lease
}

type lease struct {
	name, id string
	state    leaseState
	// began is when the Mount was answered.
	began, until time.Time
}

type leaseState int

const (
	mounting leaseState = iota
	answered
	// unanswered is a Mount that failed or was given up on, and may be tried again.
	unanswered
)

func newLeases(grace time.Duration, now func() time.Time) *leases {
	return &leases{grace: grace, now: now, settled: now().Add(grace)}
}

// begin covers a Mount, whose end says whether the caller was given the path.
//
// A container binds its first volume only once its last is mounted, and the
// calls do not say which belong together. So the time that this one takes is
// added to the lease of each that was answered shortly before.
func (l *leases) begin(name, id string) (end func(given bool)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	start := l.expire()
	var earlier []*lease
	for _, other := range l.live {
		if other.state == answered {
			other.until, earlier = other.until.Add(longCall), append(earlier, other)
		}
	}
	own := &lease{name: name, id: id}
	l.live = append(l.live, own)
	return func(given bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		now := l.now()
		for _, other := range earlier {
			other.until = other.until.Add(now.Sub(start) - longCall)
		}
		l.live = slices.DeleteFunc(l.live, func(other *lease) bool { return other.name == name && other.state == unanswered })
		if own.began, own.state, own.until = now, answered, now.Add(l.grace); !given {
			own.state, own.until = unanswered, now.Add(2*l.grace)
		}
	}
}

// drop ends one lease, since an ID can be in use twice.
func (l *leases) drop(name, id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expire()
	if i := slices.IndexFunc(l.live, func(e *lease) bool { return e.name == name && e.id == id && e.state != mounting }); i >= 0 {
		l.live = slices.Delete(l.live, i, i+1)
	}
}

// promised reports whether a container is known to be on its way to the volume.
func (l *leases) promised(name string) bool {
	return l.has(func(e *lease) bool { return e.name == name && e.state != unanswered })
}

// keeps reports whether one may be.
func (l *leases) keeps(name string) bool {
	return l.has(func(e *lease) bool { return e.name == name })
}

// inherited reports whether an earlier belay's Mounts may still be on their way.
func (l *leases) inherited() bool { return l.now().Before(l.settled) }

func (l *leases) has(match func(*lease) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expire()
	return slices.ContainsFunc(l.live, match)
}

func (l *leases) expire() time.Time {
	now := l.now()
	l.live = slices.DeleteFunc(l.live, func(e *lease) bool {
		return e.state != mounting && (now.After(e.until) || now.Sub(e.began) > maxLease+l.grace)
	})
	return now
}
