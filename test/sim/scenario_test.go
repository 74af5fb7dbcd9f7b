package sim

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// orders is how many ways a scenario is played, in what its script leaves open.
const orders = 12

const asScripted Promise = "the scenario goes as scripted"

// scene is a world with a driver that has every step, a ReadWriteOnce claim of a
// Delete class, and two workloads that use that. Nothing is applied yet.
type scene struct {
	*world
	a, b       *machine
	csi        *kind
	data       *claim
	db, second *workload
}

func newScene(w *world, machines int) *scene {
	for _, name := range []string{"a", "b", "c"}[:machines] {
		w.addMachine(name)
	}
	w.embeds = w.sole()
	s := &scene{world: w, a: w.machine("a"), b: w.machine("b"), csi: w.addDriver(model.DriverInfo{Attaches: true, Stages: true, Lists: true})}
	s.data = w.user.addClaim(claim{kind: s.csi, access: api.ReadWriteOnce, reclaim: api.Delete})
	s.db, s.second = w.user.addWorkload(use{claim: s.data}), w.user.addWorkload(use{claim: s.data})
	for _, m := range w.machines {
		m.start()
	}
	w.settle()
	return s
}

// scenario plays a script, and then requires convergence and a clean end.
func scenario(t *testing.T, machines int, script func(*scene)) {
	t.Helper()
	for seed := range uint64(orders) {
		if playScript(newWorld(seed, nil), machines, script) != nil {
			var trace bytes.Buffer
			broken := playScript(newWorld(seed, &trace), machines, script)
			t.Fatalf("%v\n%s", broken, &trace)
		}
	}
}

func playScript(w *world, machines int, script func(*scene)) *Violation {
	return w.play(func() {
		script(newScene(w, machines))
		clear(w.barred)
		w.heal()
		w.requireConvergence()
		w.requireCleanEnd()
	})
}

func (s *scene) require(holds bool, what string) {
	if !holds {
		s.violate(asScripted, "%s", what)
		s.stopIfBroken()
	}
}

// up applies workloads, and waits until they are ready.
func (s *scene) up(m *machine, workloads ...*workload) {
	for _, w := range workloads {
		s.user.apply(w, m)
	}
	s.settle()
	for _, w := range workloads {
		s.require(m.isReady(w), w.name+" is ready")
	}
}

// until runs the world up to the first moment at which something holds.
func (s *scene) until(what string, holds func() bool) {
	s.poll()
	for steps := 0; !holds(); steps++ {
		if !s.step() {
			at, ok := s.nextWake()
			s.require(ok && steps < maxSteps && at.Sub(s.now) < day, what)
			s.sleepUntil(at)
		}
	}
}

// before runs until a task is about to have an effect, and returns the task.
func (s *scene) before(effect string) *task {
	paused := func() *task { return find(s.tasks, func(t *task) bool { return t.next == effect }) }
	s.until("a task comes to "+effect, func() bool { return paused() != nil })
	return paused()
}

const day = 24 * time.Hour

// without lets all else happen while a task stays where it is.
func (s *scene) without(t *task, meanwhile func()) {
	t.until = s.now.Add(100 * day)
	meanwhile()
	t.until = time.Time{}
}

func (s *scene) volume() *volume { return s.backend.byID(s.data.id()) }

func (s *scene) staging(m *machine) *point { return m.at(layout.Point{Volume: s.data.id()}) }

func (m *machine) pointOf(w *workload) *point {
	return m.at(layout.Point{Volume: w.uses[0].claim.id(), Target: w.uses[0].target})
}

func (m *machine) noteOn(w *workload) model.Note {
	note, _ := m.process.board.Get(model.AssignmentKey(m.name, w.ref()))
	return note
}

func (m *machine) says(w *workload, words ...string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(describe(m.noteOn(w)), word) })
}

func (m *machine) isReady(w *workload) bool {
	return !slices.ContainsFunc(w.uses, func(u *use) bool {
		return !slices.ContainsFunc(m.process.ready, func(r readiness) bool { return r.use == u && r.holds() })
	})
}

func (s *scene) exists(w *workload) bool { return s.store.has(model.Key(w.ref())) }

// splitIntoZones puts a and b in different zones.
func (s *scene) splitIntoZones() {
	s.csi.zoned = true
	s.b.zone = zones[1]
	s.a.restart()
	s.b.restart()
	s.settle()
}

// leader makes a machine's controller the leader.
func (s *scene) leader(m *machine) {
	if t := s.store.leader; t.process != m.process {
		t.end()
		m.process.lead()
		s.settle()
	}
}
