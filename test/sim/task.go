package sim

import (
	"errors"
	"iter"
	"time"

	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
)

var (
	errKilled   = errors.New("the process was killed")
	errInjected = errors.New("an injected failure")
	errTimeout  = errors.New("no answer in time")
)

// task is an engine's call. It runs as a coroutine that pauses before each of
// its effects, so that anything can happen between any two of them.
type task struct {
	process *process
	call    *engine.Call
	worker  *worker
	// round is the poll that started the task, and plannedAt the store's revision then.
	round     engine.Round
	plannedAt model.Revision
	// next is the effect that the task has paused before, and volume its subject.
	next   string
	volume *volume
	// until is the end of a stall, and awaits what must happen first.
	awaits *deferred
	until  time.Time
	// severed is set once the store that the task was planned against is gone.
	severed  bool
	returned bool
	err      error
}

// worker is a coroutine that runs tasks in turn, which saves growing a stack for each.
type worker struct {
	resume func() (struct{}, bool)
	stop   func()
	yield  func(struct{}) bool
}

// advance runs a task up to its next effect or its end.
func (w *world) advance(t *task) {
	if last := len(w.idle) - 1; t.worker == nil && last >= 0 {
		t.worker = w.idle[last]
		w.idle = w.idle[:last]
	} else if t.worker == nil {
		t.worker = w.newWorker()
	}
	outer := w.current
	w.current = t
	t.worker.resume()
	w.current = outer
	if t.returned {
		w.idle = append(w.idle, t.worker)
		t.worker = nil
	}
}

func (w *world) newWorker() *worker {
	k := new(worker)
	k.resume, k.stop = iter.Pull(func(yield func(struct{}) bool) {
		k.yield = yield
		for more := true; more; more = yield(struct{}{}) {
			t := w.current
			t.err = t.round.Run(background, t.call)
			t.returned = true
			t.next = finishing
			t.volume = nil
		}
	})
	return k
}

// finishing stands for the next effect of a task that has only to be finished.
const finishing = "finishing"

// kill unwinds a dead process's task, whose every effect now fails.
func (w *world) kill(t *task) {
	if t.worker != nil {
		w.advance(t)
	}
}

func (w *world) dismissWorkers() {
	w.trace = nil
	for _, t := range w.tasks {
		t.process.dead = true
		w.kill(t)
	}
	for _, k := range w.idle {
		k.stop()
	}
}

// pause lets the world go on before an effect, and reports whether the task
// lives to have it. What the user does is not a task, and does not pause.
func (w *world) pause(name string, subject *volume) bool {
	t := w.current
	if t == nil {
		return true
	}
	if !t.process.dead {
		t.next = name
		t.volume = subject
		t.worker.yield(struct{}{})
	}
	return !t.process.dead
}

// fate is how an effect goes.
type fate int

const (
	succeeds fate = iota
	failsBefore
	failsAfter
	// stalls succeeds after a long time.
	stalls
	// lies reports success and does nothing.
	lies
	// landsLate times out, and has its effect afterwards.
	landsLate
	// forgets has its effect, and says that it knows no such volume.
	forgets
)

func (f fate) String() string {
	return [...]string{"", " (fails before)", " (fails after)", " (stalls)", " (lies)", " (lands late)", " (says not found)"}[f]
}

// fateOf draws how a task's effect goes: well, or in one of the given ways.
func (w *world) fateOf(name string, possible ...fate) fate {
	if w.current == nil {
		return succeeds
	}
	return w.drawFate(name, possible...)
}

// drawFate is fateOf for an effect that can go wrong even if no task has it.
func (w *world) drawFate(name string, possible ...fate) fate {
	if scripted, ok := w.script[name]; ok {
		delete(w.script, name)
		return scripted
	}
	if w.flakiness > 0 && w.oneIn(w.flakiness) || name == w.weakest && w.oneIn(2) {
		return pick(w, possible)
	}
	return succeeds
}

// stall keeps the running task waiting, and reports whether it lives on.
func (w *world) stall(subject *volume) bool {
	w.current.until = w.now.Add(time.Duration(1+w.random.IntN(100)) * time.Second)
	return w.pause("stalling", subject)
}
