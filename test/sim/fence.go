package sim

import (
	"bytes"
	"context"
	"time"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

const fenceAfter = time.Minute

// announcePresence lets every controller hear, some time later, who is in touch
// with the store.
func (w *world) announcePresence() {
	for _, m := range w.machines {
		if p := m.process; !w.sole() && p != nil && p.term != nil {
			w.postpone(deferred{what: "news of who is present", process: p, do: p.term.hearPresence})
		}
	}
}

func (t *term) hearPresence() {
	if t.process.cutOff {
		return
	}
	present := map[string]bool{}
	for _, m := range t.process.world.machines {
		present[m.name] = m.process != nil && !m.cutOff
	}
	t.controller.SetPresent(present)
}

// powerOff is the controller's fence command.
func (t *term) powerOff(_ context.Context, name string) error {
	w := t.process.world
	if !w.pause("PowerOff", nil) {
		return errKilled
	}
	m, fate := w.machine(name), w.fateOf("PowerOff", failsBefore, failsAfter)
	w.say("%s: powers %s off%v", t.process.name, name, fate)
	if !m.everDoomed {
		w.violate(durableIntent, "%s is powered off, and the store has never said that it would be", name)
	}
	if fate == failsBefore {
		return errInjected
	}
	// The machine may be the caller's own, so it goes off between two steps.
	off := &deferred{what: "the power goes", do: func() {
		m.powerOff(true)
		if w.healed || w.oneIn(2) {
			w.postpone(deferred{what: "the power returns", do: m.start})
		}
	}}
	w.later = append(w.later, off)
	w.current.awaits = off
	if !w.pause("inside PowerOff", nil) {
		return errKilled
	}
	if fate == failsAfter {
		return errInjected
	}
	return nil
}

// checkFence takes in a write of a node's object. A fence that is done stands in
// for the node's teardown, so the node must have nothing that it held before.
func (m *machine) checkFence(entry store.Entry) {
	w := m.world
	if !bytes.Contains(entry.Value, []byte(`"fence"`)) {
		return
	}
	m.everDoomed = true
	before := stored[model.Node](w, entry.Key)
	after, err := store.Decode[model.Node](entry)
	must(err)
	if before.Fence == nil && !after.Fence.Done && before.Stopped {
		w.violate(noBlindTeardown, "%s is to be fenced, though it stopped cleanly", m.name)
	}
	if after.Term == before.Term {
		return
	}
	m.everFenced = true
	m.permit(w.user.workloads...)
	for _, p := range m.mounted() {
		if v := p.mount.volume; v != nil && !v.kind.local {
			w.violate(noBusyDetach, "%s counts as fenced, and has %v mounted", m.name, v)
		}
	}
}
