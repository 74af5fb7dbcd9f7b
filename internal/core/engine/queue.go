package engine

import (
	"container/heap"
	"time"
)

// Queue is a set of keys that one planner serves.
type Queue struct {
	engine *Engine
	plan   func(name string) []Task
	units  map[string]*unit
}

// unit is what the engine knows of a key. A key that is idle has none.
type unit struct {
	queue   *Queue
	name    string
	dirty   bool
	running bool
	// changed is set if an event came after the last task was planned.
	changed  bool
	failures map[string]*failure
	lines    []*gate
	wake     time.Time // zero unless the unit is among the timers
	timer    int       // its index there
}

// Queue adds a planner. It is asked about a key whenever that is marked, also
// while the key has a task in flight, and gives its tasks in order of preference.
func (e *Engine) Queue(plan func(name string) []Task) *Queue {
	return &Queue{engine: e, plan: plan, units: map[string]*unit{}}
}

// Mark says that something which the key's plan reads has changed.
func (q *Queue) Mark(name string) {
	u := q.unit(name)
	u.changed = true
	for step, f := range u.failures {
		if f.stale() {
			delete(u.failures, step)
		}
	}
	q.engine.mark(u)
}

// MarkAt marks the key at that time, or earlier.
func (q *Queue) MarkAt(name string, when time.Time) { q.engine.wakeAt(q.unit(name), when) }

// Reset marks the key and ends its backoffs, because their cause may be gone.
func (q *Queue) Reset(name string) {
	q.unit(name).failures = nil
	q.Mark(name)
}

// Failure returns the error of a step that has failed and not since succeeded.
func (q *Queue) Failure(name, step string) error {
	if u := q.units[name]; u != nil && u.failures[step] != nil && !u.failures[step].stale() {
		return u.failures[step].err
	}
	return nil
}

// Failures returns the text of each of a key's failures, by step. It is nil if there are none.
func (q *Queue) Failures(name string) map[string]string {
	u := q.units[name]
	if u == nil || len(u.failures) == 0 {
		return nil
	}
	texts := make(map[string]string, len(u.failures))
	for step, f := range u.failures {
		if !f.stale() {
			texts[step] = f.err.Error()
		}
	}
	return texts
}

// Running reports whether the key has a task in flight.
func (q *Queue) Running(name string) bool { return q.units[name] != nil && q.units[name].running }

func (q *Queue) unit(name string) *unit {
	if q.units[name] == nil {
		q.units[name] = &unit{queue: q, name: name}
	}
	return q.units[name]
}

func (e *Engine) mark(u *unit) {
	if !u.dirty {
		u.dirty = true
		e.dirty = append(e.dirty, u)
	}
}

func (e *Engine) wakeAt(u *unit, when time.Time) {
	switch {
	case u.wake.IsZero():
		u.wake = when
		heap.Push(&e.timers, u)
	case when.Before(u.wake):
		u.wake = when
		heap.Fix(&e.timers, u.timer)
	}
}

// timers is a heap of units by the time that they wake.
type timers []*unit

func (t timers) Len() int           { return len(t) }
func (t timers) Less(i, j int) bool { return t[i].wake.Before(t[j].wake) }

func (t timers) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].timer, t[j].timer = i, j
}

func (t *timers) Push(x any) {
	u := x.(*unit)
	u.timer = len(*t)
	*t = append(*t, u)
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	u := (*t)[last]
	(*t)[last] = nil
	*t = (*t)[:last]
	return u
}
