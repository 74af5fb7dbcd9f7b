// Package engine schedules the planners' work. Events mark keys dirty; the
// engine asks each dirty key's planner for tasks, and starts the first that no
// backoff, lock or limit holds back.
//
// An Engine has no goroutines and reads no clock, so the same inputs replay
// the same run. Loop runs one in real time.
package engine

import (
	"container/heap"
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// laneLimit bounds the calls that one lane has in flight.
	laneLimit = 32
	// stallAfter is when a call stops counting against its lane, so that stuck
	// volumes cannot fill it.
	stallAfter = time.Second
)

// Task is one step that a planner offers.
type Task struct {
	// Step names the task among those of its key. Backoff is per step.
	Step string
	// Lane, if set, is the limit that the task counts against.
	Lane string
	// Locks are held until the task ends. A key has one task in flight anyway;
	// locks extend that across keys.
	Locks []string
	// Run does the I/O. It runs beside the engine, so it must not touch the
	// planner's state. A task without it is not ready yet, and is offered only
	// so that the key's failures are remembered.
	Run func(context.Context) error
	// Commits says that Run does nothing but commit to the store.
	Commits bool
	// Looks says that Run changes nothing, and so need not wait for the store.
	Looks bool
	// Done, if set, takes the outcome into the planner's state.
	Done func(error)
}

// Call is a task that has been started. Pass it to Finish when Run returns.
type Call struct {
	Task
	unit    *unit
	lane    *gate // nil once the call has stalled
	stallAt time.Time
}

// Name is the key that the call is for.
func (c *Call) Name() string { return c.unit.name }

// Engine decides which tasks run when. It is not safe for concurrent use.
type Engine struct {
	random *rand.Rand
	now    time.Time
	dirty  []*unit
	timers timers
	gates  map[gateName]*gate
	opened []*gate // gates that a call has left since the last Poll
	// counted holds the calls that count against a lane, oldest first.
	counted  []*Call
	laneless int

	suspended bool
	withheld  []*unit
}

// gate is a lane or a lock: room for some calls, and a line for the rest.
type gate struct {
	name    gateName
	inside  int
	waiters []*unit
}

type gateName struct{ lane, lock string }

func (g *gate) full() bool { return g.inside >= laneLimit || g.name.lock != "" && g.inside > 0 }

// New returns an engine whose jitter is drawn from the seed.
func New(seed uint64, now time.Time) *Engine {
	return &Engine{
		random: rand.New(rand.NewPCG(seed, 0)),
		now:    now,
		gates:  map[gateName]*gate{},
	}
}

// Now is the time that the engine was last told.
func (e *Engine) Now() time.Time { return e.now }

// Suspend holds back the tasks that have a lane, which are those that call
// drivers, until Resume.
func (e *Engine) Suspend() { e.suspended = true }

// Resume undoes Suspend.
func (e *Engine) Resume() {
	for _, u := range e.withheld {
		u.queue.Mark(u.name)
	}
	e.suspended, e.withheld = false, nil
}

// Poll plans every key that is due, and returns the calls to make.
func (e *Engine) Poll(now time.Time) []*Call {
	e.now = now
	for len(e.counted) > 0 && !e.counted[0].stallAt.After(now) {
		e.leaveLane(e.counted[0])
	}
	for len(e.timers) > 0 && !e.timers[0].wake.After(now) {
		u := heap.Pop(&e.timers).(*unit)
		u.wake = time.Time{}
		e.mark(u)
	}
	var calls []*Call
	for u := e.next(); u != nil; u = e.next() {
		if call := e.plan(u); call != nil {
			calls = append(calls, call)
		}
	}
	return calls
}

// Finish takes a call's outcome, and marks its key.
func (e *Engine) Finish(call *Call, err error, now time.Time) {
	e.now = now
	if call.Lane == "" {
		e.laneless--
	}
	e.leaveLane(call)
	for _, name := range call.Locks {
		e.open(e.gates[gateName{lock: name}])
	}
	u := call.unit
	u.running = false
	e.settle(u, call.Step, err)
	if call.Done != nil {
		call.Done(err)
	}
	e.mark(u)
}

// Wake returns when Poll is next needed if nothing else happens.
func (e *Engine) Wake() (time.Time, bool) {
	var wake time.Time
	if len(e.timers) > 0 {
		wake = e.timers[0].wake
	}
	if len(e.counted) > 0 && (wake.IsZero() || e.counted[0].stallAt.Before(wake)) {
		wake = e.counted[0].stallAt
	}
	return wake, !wake.IsZero()
}

// Settled reports, after a Poll, whether all that is left is waiting, backing
// off or stalled.
func (e *Engine) Settled() bool { return e.laneless == 0 && len(e.counted) == 0 }

// next prefers those that stood in line, so that newcomers cannot starve them.
func (e *Engine) next() *unit {
	for len(e.opened) > 0 {
		g := e.opened[0]
		if g.full() || len(g.waiters) == 0 {
			e.opened = e.opened[1:]
			if g.inside == 0 && e.gates[g.name] == g {
				delete(e.gates, g.name)
			}
			continue
		}
		u := g.waiters[0]
		g.waiters = g.waiters[1:]
		u.lines = slices.DeleteFunc(u.lines, func(line *gate) bool { return line == g })
		return u
	}
	if len(e.dirty) == 0 {
		e.dirty = nil
		return nil
	}
	u := e.dirty[0]
	e.dirty = e.dirty[1:]
	u.dirty = false
	return u
}

func (e *Engine) plan(u *unit) *Call {
	tasks := u.queue.plan(u.name)
	if u.running {
		return nil
	}
	if len(tasks) == 0 {
		u.failures = nil
		if !u.dirty && u.wake.IsZero() && len(u.lines) == 0 {
			delete(u.queue.units, u.name)
		}
	}
	for _, task := range tasks {
		if task.Run != nil && e.due(u, task.Step) && e.admitted(u, task) {
			return e.start(u, task)
		}
	}
	return nil
}

// admitted puts the unit in line at the first gate that has no room.
func (e *Engine) admitted(u *unit, task Task) bool {
	if e.suspended && task.Lane != "" {
		e.withheld = append(e.withheld, u)
		return false
	}
	full := func(name gateName) bool {
		g := e.gates[name]
		if g == nil || !g.full() {
			return false
		}
		if !slices.Contains(u.lines, g) {
			u.lines = append(u.lines, g)
			g.waiters = append(g.waiters, u)
		}
		return true
	}
	return !slices.ContainsFunc(task.Locks, func(name string) bool { return full(gateName{lock: name}) }) &&
		!full(gateName{lane: task.Lane})
}

func (e *Engine) start(u *unit, task Task) *Call {
	u.running, u.changed = true, false
	task.Locks = slices.Compact(slices.Sorted(slices.Values(task.Locks)))
	call := &Call{Task: task, unit: u}
	for _, name := range task.Locks {
		e.enter(gateName{lock: name})
	}
	if task.Lane == "" {
		e.laneless++
		return call
	}
	call.lane, call.stallAt = e.enter(gateName{lane: task.Lane}), e.now.Add(stallAfter)
	e.counted = append(e.counted, call)
	return call
}

func (e *Engine) enter(name gateName) *gate {
	if e.gates[name] == nil {
		e.gates[name] = &gate{name: name}
	}
	e.gates[name].inside++
	return e.gates[name]
}

func (e *Engine) leaveLane(call *Call) {
	if call.lane != nil {
		e.open(call.lane)
		call.lane = nil
		e.counted = slices.DeleteFunc(e.counted, func(c *Call) bool { return c == call })
	}
}

func (e *Engine) open(g *gate) {
	g.inside--
	e.opened = append(e.opened, g)
}
