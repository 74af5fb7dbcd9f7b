package docker

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"
)

var errTaken = errors.New("its claim is ReadWriteOncePod, and another container has it; stop that one first")

// leases keeps volumes mounted while the kernel cannot show their users. A caller may use
// the path without a container for as long as it likes, so a lease that was granted never
// times out. It ends with its Unmount, or when a container is seen to take over.
type leases struct {
	path  string
	log   *slog.Logger
	grace time.Duration
	now   func() time.Time
	// settled is when any Mount that the last belay granted, but did not record, has had time
	// to start its container.
	settled time.Time

	mu   sync.Mutex
	live []*lease
	// exclusive says of each mounted volume whether it is ReadWriteOncePod.
	exclusive map[string]bool
}

type lease struct {
	Name  string     `json:"name"`
	ID    string     `json:"id"`
	State leaseState `json:"state"`
	// Dockerd is the caller, if that is Docker. Its work on a volume ends with it.
	Dockerd process `json:"dockerd,omitzero"`
	// Before holds the containers that had the volume already.
	Before []container `json:"before,omitempty"`
	// ended is when an unanswered Mount ended.
	ended time.Time
}

type leaseState string

const (
	mounting leaseState = "mounting"
	// unanswered is a Mount that failed or was given up on, and may be tried again.
	unanswered leaseState = "unanswered"
	// promised is a Mount whose caller has the path.
	promised leaseState = "promised"
	// bound is a Mount whose container has been seen. From then on the kernel
	// says whether the volume is used, so a lost Unmount leaks nothing.
	bound leaseState = "bound"
)

// begin keeps the volume for a Mount, until end is called.
func (l *leases) begin(name, id string, dockerd process) *lease {
	defer l.lock()()
	own := &lease{Name: name, ID: id, State: mounting, Dockerd: dockerd}
	l.live = append(l.live, own)
	return own
}

// promise grants a Mount. The containers are those that have the volume now.
func (l *leases) promise(own *lease, containers []container) error {
	defer l.lock()()
	defer l.save()
	l.credit(own.Name, containers)
	// Docker repeats a running container's ID to copy files into it.
	mine := func(e *lease) bool { return e.ID == own.ID }
	waiting := l.of(own.Name, promised)
	othersWait := slices.ContainsFunc(waiting, func(e *lease) bool { return !mine(e) })
	othersRun := len(containers) > 0 && !slices.ContainsFunc(l.of(own.Name, promised, bound), mine)
	if l.exclusive[own.Name] && (othersWait || othersRun) {
		return errTaken
	}
	if len(containers) == 0 {
		l.remove(l.of(own.Name, bound)...)
	}
	own.State, own.Before = promised, containers
	return nil
}

// end follows a Mount, and says whether its caller was given the path.
func (l *leases) end(own *lease, given bool) {
	defer l.lock()()
	l.remove(l.of(own.Name, unanswered)...)
	if !given {
		own.State, own.ended = unanswered, l.now()
		l.save()
	}
}

// see records which containers the kernel shows to have a volume.
func (l *leases) see(name string, containers []container) {
	defer l.lock()()
	changed := l.credit(name, containers)
	if changed {
		l.save()
	}
}

// credit marks leases as bound once their containers have appeared. Nothing says which
// caller a container belongs to, so it waits until there is a new one for every caller.
func (l *leases) credit(name string, containers []container) (changed bool) {
	waiting := l.of(name, promised)
	callers := map[string]bool{}
	for _, e := range waiting {
		callers[e.ID] = true
	}
	for _, e := range waiting {
		newer := slices.DeleteFunc(slices.Clone(containers), func(c container) bool { return slices.Contains(e.Before, c) })
		if len(newer) >= len(callers) {
			e.State, e.Before = bound, nil
			changed = true
		}
	}
	return changed
}

// drop ends the latest lease of an ID, which can be in use twice.
func (l *leases) drop(name, id string) {
	defer l.lock()()
	for _, e := range slices.Backward(l.of(name, unanswered, promised, bound)) {
		if e.ID == id {
			l.remove(e)
			l.save()
			return
		}
	}
}

// revoke ends the promises of a volume.
func (l *leases) revoke(name string) {
	defer l.lock()()
	l.remove(l.of(name, promised)...)
	l.save()
}

// forget follows the release of a volume.
func (l *leases) forget(name string) {
	defer l.lock()()
	l.remove(l.of(name, bound)...)
	delete(l.exclusive, name)
	l.save()
}

func (l *leases) knowsAccess(name string) bool {
	defer l.lock()()
	_, known := l.exclusive[name]
	return known
}

func (l *leases) learnAccess(name string, exclusive bool) {
	defer l.lock()()
	l.exclusive[name] = exclusive
}

// has reports whether a volume has a lease in any of those states.
func (l *leases) has(name string, states ...leaseState) bool {
	defer l.lock()()
	return len(l.of(name, states...)) > 0
}

// keeps reports whether a volume may have a user that the kernel does not show.
func (l *leases) keeps(name string) bool { return l.has(name, mounting, unanswered, promised) }

// inherited reports whether an earlier belay's Mounts may still be on their way.
func (l *leases) inherited() bool { return l.now().Before(l.settled) }

// lock also drops the leases that have run out.
func (l *leases) lock() (unlock func()) {
	l.mu.Lock()
	l.live = slices.DeleteFunc(l.live, func(e *lease) bool {
		return e.State == unanswered && l.now().Sub(e.ended) > 2*l.grace || e.State == promised && e.Dockerd.ended()
	})
	return l.mu.Unlock
}

func (l *leases) of(name string, states ...leaseState) []*lease {
	var found []*lease
	for _, e := range l.live {
		if e.Name == name && slices.Contains(states, e.State) {
			found = append(found, e)
		}
	}
	return found
}

func (l *leases) remove(ended ...*lease) {
	l.live = slices.DeleteFunc(l.live, func(e *lease) bool { return slices.Contains(ended, e) })
}
