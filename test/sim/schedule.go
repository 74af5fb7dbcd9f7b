package sim

import (
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/core/engine"
)

// scheduler holds all that is ready to happen.
type scheduler struct {
	tasks   []*task
	current *task
	idle    []*worker
	later   []*deferred
	// stuck is a volume whose calls never return.
	stuck *volume
	// barred names the effects that tasks must not get past, and script the fate
	// of the next effect of a name. Mostly scenarios set them.
	barred map[string]bool
	script map[string]fate
	steps  int
	events []event
}

// deferred is something that happens at a later step: a call that lands late,
// or news on its way.
type deferred struct {
	what string
	// owner is what it ends with, if anything: a process, or a machine's boot.
	process *process
	machine *machine
	volume  *volume
	// after is the step before which it does not happen while anything else can.
	after int
	do    func()
}

func (w *world) postpone(d deferred) {
	d.after = w.steps + w.random.IntN(1+pick(w, []int{0, 20, 200}))
	w.later = append(w.later, &d)
}

// event is one thing that can happen next. Exactly one field is set.
type event struct {
	task      *task
	watch     *watch
	deferred  *deferred
	candidate *process
}

func (w *world) runnable(t *task) bool {
	return !t.until.After(w.now) && (t.volume == nil || w.stuck == nil || t.volume.id != w.stuck.id) &&
		!w.barred[t.next] && (t.awaits == nil || !slices.Contains(w.later, t.awaits))
}

// possible lists the events, and with patient leaves out those that lag.
func (w *world) possible(patient bool) []event {
	events := w.events[:0]
	for _, t := range w.tasks {
		if w.runnable(t) {
			events = append(events, event{task: t})
		}
	}
	for _, each := range w.store.watches {
		if each.due() && (!patient || each.after <= w.steps) && !w.barred[each.name] {
			events = append(events, event{watch: each})
		}
	}
	for _, d := range w.later {
		if (!patient || d.after <= w.steps) && !w.barred[d.what] {
			events = append(events, event{deferred: d})
		}
	}
	for _, m := range w.machines {
		if p := m.process; w.store.leader == nil && p != nil && p.mayLead() && !w.barred[electing] {
			events = append(events, event{candidate: p})
		}
	}
	w.events = events
	return events
}

const electing = "election"

// step makes one thing happen, and reports whether there was any.
func (w *world) step() bool {
	events := w.possible(true)
	if len(events) == 0 {
		events = w.possible(false)
	}
	if len(events) == 0 {
		return false
	}
	w.steps++
	switch e := pick(w, events); {
	case e.task != nil && e.task.returned:
		w.finish(e.task)
	case e.task != nil:
		w.advance(e.task)
	case e.watch != nil:
		e.watch.deliver()
	case e.deferred != nil:
		w.land(e.deferred)
	default:
		e.candidate.lead()
	}
	w.poll()
	return true
}

func (w *world) land(d *deferred) {
	w.later = without(w.later, d)
	w.say("now: %s", d.what)
	d.do()
}

func (w *world) finish(t *task) {
	if w.trace != nil {
		w.say("%s: finish %s of %s: %v", t.process.name, short(t.call.Step), short(t.call.Name()), t.err)
	}
	w.tasks = without(w.tasks, t)
	t.process.engine.Finish(t.call, t.err, w.now)
}

// poll starts what has become due, as the real loop does after every event,
// and then checks the world.
func (w *world) poll() {
	for _, m := range w.machines {
		if p := m.process; p != nil {
			p.poll()
		}
	}
	w.check()
	w.stopIfBroken()
}

func (p *process) poll() {
	w := p.world
	var round engine.Round
	if e := w.store.embedded; e != nil {
		round = p.engine.PollAhead(background, e, w.now)
		e.syncLater(round.Sync)
	} else {
		round.Calls = p.engine.Poll(w.now)
	}
	plannedAt := w.store.revision
	for _, call := range round.Calls {
		t := &task{process: p, call: call, round: round, plannedAt: plannedAt}
		w.tasks = append(w.tasks, t)
		w.advance(t)
	}
}

// nextWake returns the first time at which something is due.
func (w *world) nextWake() (first time.Time, ok bool) {
	consider := func(at time.Time) {
		if !ok || at.Before(first) {
			first = at
			ok = true
		}
	}
	for _, m := range w.machines {
		if m.process != nil {
			if at, ok := m.process.engine.Wake(); ok {
				consider(at)
			}
		}
	}
	for _, t := range w.tasks {
		if t.until.After(w.now) {
			consider(t.until)
		}
	}
	return first, ok
}

func (w *world) sleepUntil(at time.Time) {
	if at.After(w.now) {
		w.now = at
	}
	w.poll()
}

// maxSteps is far more than any run needs in order to come to rest.
const maxSteps = 20_000

// runFor runs until nothing is due within the time, and reports whether
// nothing is due at all.
func (w *world) runFor(span time.Duration) (rests bool) {
	end := w.now.Add(span)
	w.poll()
	for range maxSteps {
		if w.step() {
			continue
		}
		at, ok := w.nextWake()
		if !ok || at.After(end) {
			return !ok
		}
		w.sleepUntil(at)
	}
	w.violate(comesToRest, "still busy after %d steps", maxSteps)
	w.stopIfBroken()
	return false
}
