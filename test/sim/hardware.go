package sim

import (
	"fmt"
	"maps"
	"slices"

	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/model"
)

// hardware is what a root leaves behind when it moves.
type hardware struct {
	// nodeIDs are the storage's names for it. Drivers report the last.
	nodeIDs []string
	// vacated is set once a root has left it.
	vacated bool
}

// maxMachines keeps a world small enough for things to collide.
const maxMachines = 4

func (m *machine) nodeID() string { return m.nodeIDs[len(m.nodeIDs)-1] }

// machineAt returns the machine that the storage knows by an ID.
func (w *world) machineAt(nodeID string) *machine {
	return find(slices.Concat(w.machines, w.backend.abandoned), func(m *machine) bool { return slices.Contains(m.nodeIDs, nodeID) })
}

// attachmentsHere returns the store's attachments to a machine, under any node's name.
func (m *machine) attachmentsHere(v *volume) (here []*model.Attachment) {
	for _, each := range m.world.machines {
		if a := each.attachment(v); a != nil && slices.Contains(m.nodeIDs, a.NodeID) {
			here = append(here, a)
		}
	}
	return here
}

func (m *machine) mayAttach(v *volume) bool {
	return slices.ContainsFunc(m.attachmentsHere(v), func(a *model.Attachment) bool { return a.Phase != model.Detaching })
}

// mayDetach lets one node's detach overlap another's intent to attach to the
// same machine, since that call comes after it.
func (m *machine) mayDetach(v *volume) bool {
	var leaving []string
	for _, each := range m.world.machines {
		if t := stored[model.Tombstone](m.world, model.TombstoneKey(each.name, v.id)); t != nil && slices.Contains(m.nodeIDs, t.NodeID) {
			leaving = append(leaving, each.name)
		}
	}
	may := len(leaving) > 0
	for _, a := range m.attachmentsHere(v) {
		if a.Phase == model.Attached || a.Phase == model.Attaching && slices.Contains(leaving, a.Node) {
			return false
		}
		may = may || a.Phase == model.Detaching
	}
	return may
}

// leave takes a root to a new VM. What is attached stays with the old one.
func (m *machine) leave(old *machine) {
	w := m.world
	m.powerOff(w.oneIn(2))
	old.zone = m.zone
	old.hardware = hardware{nodeIDs: m.nodeIDs, vacated: true}
	old.devices = m.devices
	m.nodeIDs = []string{fmt.Sprint("vm", w.unique())}
	m.devices = nil
	w.say("%s: its root moves from %s to %s", m.name, old.nodeID(), m.nodeID())
	for _, v := range w.backend.volumes {
		if i := slices.Index(v.attached, m); i >= 0 {
			v.attached[i] = old
		}
	}
}

// moveRoot boots a root in a new VM, at times in another zone, and leaves the old one off.
func (w *world) moveRoot(m *machine) {
	old := &machine{world: w, name: "the former " + m.name, off: true}
	w.backend.abandoned = append(w.backend.abandoned, old)
	m.leave(old)
	if w.oneIn(3) {
		m.zone = pick(w, zones)
		m.changedZone = m.changedZone || m.zone != old.zone
	}
	m.mayRestart()
}

// renameAtDriver restarts the drivers with another ID for the same machine.
func (w *world) renameAtDriver(m *machine) {
	if m.vacated {
		return // see reinstall
	}
	m.nodeIDs = append(m.nodeIDs, fmt.Sprint("alias", w.unique()))
	w.say("%s: the drivers now call it %s", m.name, m.nodeID())
	for _, k := range w.backend.kinds[builtIns:] {
		m.setDriver(k, false)
		m.setDriver(k, true)
	}
}

// addLate returns a new machine, or nil if the world is full.
func (w *world) addLate(name string) *machine {
	if len(w.machines) >= maxMachines {
		return nil
	}
	w.store.backup = nil // one that lacks a node cannot wait for it
	w.addMachine(name)
	added := w.machines[len(w.machines)-1]
	added.newcomer = true
	return added
}

// reinstall has a machine join under a new name, with the ID that it had at the
// drivers. Its old root may never return, or may do so in another VM.
func (w *world) reinstall(m *machine) (heir *machine) {
	// The old name's volumes would take up slots that the new one counts as free.
	if slices.ContainsFunc(w.backend.kinds, func(k *kind) bool { return k.MaxVolumes > 0 }) {
		return nil
	}
	// belay can tell that two names share a machine only by their having one ID.
	if len(m.nodeIDs) > 1 {
		return nil
	}
	heir = w.addLate(fmt.Sprint("heir", w.unique()))
	if heir != nil {
		m.leave(heir)
		heir.start()
	}
	return heir
}

// reinstallAndFence gives the new name work, before the old one is fenced.
func (w *world) reinstallAndFence(m *machine) {
	if heir := w.reinstall(m); heir != nil {
		w.user.apply(pick(w, w.user.workloads), heir)
		w.poll()
		w.runSteps(w.random.IntN(200))
		if !w.oneIn(3) {
			w.user.fence(m)
		}
	}
}

// copyRoot boots a second machine from an image of the first. If belay can tell
// the two apart, the operator makes a new root of the copy, as it asks.
func (w *world) copyRoot(m *machine) {
	original := root.MachineIDs{Hardware: "board", System: "image"}
	found := pick(w, []root.MachineIDs{{Hardware: "other", System: "image"}, {Hardware: "board", System: "other"}, {System: "other"}})
	if w.identicalMachines {
		found = original
	}
	clone := w.addLate(fmt.Sprint("clone", w.unique()))
	if clone == nil {
		return
	}
	w.say("%s: is booted from an image of %s", clone.name, m.name)
	if !original.Differs(found) {
		clone.name = m.name
		clone.journal.records = maps.Clone(m.journal.records)
	}
	clone.start()
}
