package sim

import (
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// weather is how badly things go.
type weather struct {
	// One effect in flakiness goes wrong, and none if it is zero.
	flakiness int
	// weakest is an effect that goes wrong every other time.
	weakest string
	// needsAudit is set by a fault that raises no event.
	needsAudit bool
	healed     bool
}

// fault is something that can go wrong at a machine.
type fault struct {
	weight int
	// cluster faults need more than one machine.
	cluster bool
	strike  func(*world, *machine)
}

var faults = []fault{
	{4, false, func(_ *world, m *machine) {
		m.crash()
		m.mayRestart()
	}},
	{1, false, func(_ *world, m *machine) {
		m.stop()
		m.mayRestart()
	}},
	{2, false, func(w *world, m *machine) {
		m.powerOff(w.oneIn(2))
		m.mayRestart()
	}},
	{2, false, func(w *world, m *machine) { m.unmount(pick(w, m.mounted())) }},
	{1, false, func(_ *world, m *machine) { m.unmount(m.mounted()...) }},
	{2, false, onMount((*machine).breakFilesystem)},
	{1, false, func(w *world, m *machine) { m.cover(pick(w, m.mounted())) }},
	{1, false, onMount(func(_ *machine, f *filesystem) { f.hung = !f.hung })},
	{2, false, func(w *world, m *machine) { m.bindElsewhere(pick(w, m.mounted())) }},
	{2, false, func(w *world, m *machine) {
		if k := pick(w, w.backend.kinds[builtIns:]); k != nil {
			m.setDriver(k, m.absent[k.Name])
		}
	}},
	{2, false, func(w *world, m *machine) {
		m.loseJournal(w.oneIn(2))
		m.mayRestart()
	}},
	{1, false, func(w *world, m *machine) {
		w.say("%s: the disk is full: %t", m.name, !m.journal.full)
		m.journal.full = !m.journal.full
	}},
	{2, false, func(w *world, _ *machine) {
		if lagging := pick(w, w.store.watches); lagging != nil {
			lagging.after = w.steps + w.random.IntN(300)
		}
	}},
	{2, false, func(w *world, _ *machine) {
		if slow := pick(w, w.tasks); slow != nil {
			w.say("%s: %s is slow before %s", slow.process.name, short(slow.call.Step), slow.next)
			slow.until = w.now.Add(time.Duration(1+w.random.IntN(100)) * time.Second)
		}
	}},
	{1, false, func(w *world, m *machine) {
		if w.sole() {
			w.loseStore()
			m.mayRestart()
		}
	}},
	{2, false, func(w *world, m *machine) {
		if w.store.backup == nil {
			w.backUp()
		} else {
			w.restore()
			m.mayRestart()
		}
	}},
	{2, false, func(_ *world, m *machine) { m.fillPool() }},
	{1, false, func(w *world, m *machine) { m.dropAttachment(pick(w, w.backend.volumes)) }},
	{2, false, func(_ *world, m *machine) {
		if m.process != nil {
			m.process.audit()
		}
	}},
	{2, false, func(w *world, _ *machine) { w.sleepUntil(w.now.Add(time.Duration(w.random.IntN(120)) * time.Second)) }},
	{1, true, func(w *world, _ *machine) {
		if broken := pick(w, w.store.watches); broken != nil {
			broken.interrupt()
		}
	}},
	{3, true, func(w *world, _ *machine) { w.depose() }},
	{3, true, (*world).strand},
	{3, true, (*world).freezeLeader},
	{3, true, func(_ *world, m *machine) { m.partition(!m.cutOff) }},
	{2, false, func(w *world, m *machine) { w.user.drain(m) }},
	{3, true, func(w *world, m *machine) {
		w.user.fence(m)
		m.mayRestart()
	}},
	{2, false, func(w *world, m *machine) { w.user.resume(m) }},
	{1, true, func(w *world, m *machine) { w.user.forget(m) }},
	{4, false, (*world).crashBeforeSync},
	{1, false, (*world).changeStoreRoom},
	{1, false, func(w *world, m *machine) { m.unmountSubPath(pick(w, m.mounted())) }},
	{2, false, (*world).moveRoot},
	{1, false, (*world).renameAtDriver},
	{2, true, (*world).reinstallAndFence},
	{1, true, (*world).copyRoot},
}

func (m *machine) mayRestart() {
	if !m.world.oneIn(3) {
		m.start()
	}
}

// freezeLeader stops the leader in the middle of a call, until its successor has
// long carried on.
func (w *world) freezeLeader(m *machine) {
	w.user.act(m)
	effect := "inside " + pick(w, []string{"Attach", "Attach", "Detach", "Create", "Delete"})
	if t := w.runTo(effect); t != nil {
		w.say("%s: freezes %s", t.process.name, effect)
		t.awaits = &deferred{what: thaw, do: func() {}}
		w.later = append(w.later, t.awaits)
		w.depose()
	}
}

const thaw = "a stalled call goes on"

// strand moves a workload off a machine that has gone silent.
func (w *world) strand(m *machine) {
	if w.oneIn(2) {
		m.crash()
	} else {
		m.partition(true)
	}
	w.user.apply(pick(w, w.user.workloads), pick(w, w.machines))
}

func onMount(do func(*machine, *filesystem)) func(*world, *machine) {
	return func(w *world, m *machine) {
		if p := pick(w, m.mounted()); p != nil && p.mount.volume != nil {
			do(m, p.mount.filesystem)
			w.say("%s: the filesystem at %s is dead: %t, hung: %t", m.name, short(p.path), p.mount.dead, p.mount.hung)
		}
	}
}

func (m *machine) unmount(points ...*point) {
	for _, p := range points {
		if p != nil {
			m.world.say("%s: the mount at %s vanishes", m.name, short(p.path))
			m.disturb(p, nil)
		}
	}
}

// cover puts a mount of something else in the place of a target's.
func (m *machine) cover(p *point) {
	if p != nil && p.Target != "" {
		m.world.say("%s: something else is mounted at %s", m.name, short(p.path))
		m.disturb(p, &filesystem{number: uint64(1 + m.world.unique())})
	}
}

// bindElsewhere mounts a workload's volume in its container, or opens it there if
// it is raw. A volume that belay merely borrows may be mounted by anyone, so only
// the others are of interest.
func (m *machine) bindElsewhere(p *point) {
	if p != nil && p.mount.handed && p.mount.volume.claim != nil && p.mount.volume.kind != dir {
		m.world.say("%s: a container mounts or opens %v", m.name, p.mount.volume)
		m.foreign = append(m.foreign, p.mount.filesystem)
	}
}

// loseJournal takes the whole journal, or damages one record.
func (m *machine) loseJournal(whole bool) {
	m.crash()
	m.world.say("%s: the journal is damaged (whole: %t)", m.name, whole)
	if p := pick(m.world, m.points); whole {
		clear(m.journal.records)
		m.journal.lost = true
	} else if p != nil && m.journal.records[p.Volume] != nil {
		m.journal.records[p.Volume] = []byte("{")
	}
	m.journal.everLost = true
}

// forgiveCalls lets off the calls that nothing says any more are owed.
func (m *machine) forgiveCalls() {
	for _, p := range m.points {
		if m.journal.everLost && (p.mount == nil || p.called == undoing) && !m.journal.read(p.Volume).covers(p) {
			p.called = undone
		}
	}
}

func (m *machine) partition(cut bool) {
	w, p := m.world, m.process
	if m.cutOff == cut {
		return
	}
	w.say("%s: cut off from the store: %t", m.name, cut)
	m.cutOff = cut
	w.announcePresence()
	if p != nil && cut {
		p.watch.interrupt()
		p.node.Lose("the store cannot be reached")
		if p.term != nil && p.term == w.store.leader {
			w.depose()
		}
	}
}

func (m *machine) dropAttachment(v *volume) {
	if v != nil && v.kind.Lists && slices.Contains(v.attached, m) {
		m.world.say("the storage drops %v from %s", v, m.name)
		m.unplug(v)
		v.cut = true
		m.world.needsAudit = true
	}
}

func (w *world) backUp() {
	synced := w.store.contents
	if e := w.store.embedded; e != nil {
		synced = e.disk
	}
	w.say("the store is backed up at revision %d", synced.revision)
	w.store.backup = new(synced.clone())
}

func (w *world) loseStore() {
	w.say("the store is lost")
	w.store.backup = nil
	w.rewind(contents{entries: map[string]store.Entry{}})
}

// restore puts back the backup. A cluster's operator then begins an epoch, which
// a sole host does by itself if it needs one.
//
// Unless etcd is told to bump its revision, it gives out old ones again, and a
// compare-and-swap from before could succeed by chance. Only the break in the
// connection prevents that.
func (w *world) restore() {
	backup := w.store.backup.clone()
	w.say("the store is restored to revision %d", backup.revision)
	if !w.sole() && w.oneIn(2) {
		backup.revision = w.store.revision + 1000
	} else {
		for _, t := range w.tasks {
			t.severed = true
		}
	}
	w.rewind(backup)
	if !w.sole() {
		w.newEpoch()
	}
}

// rewind replaces the store. What that then says of workloads counts as the user's word.
func (w *world) rewind(to contents) {
	if w.sole() {
		w.machines[0].crash()
		w.machines[0].seen = max(w.machines[0].seen, w.store.revision)
	}
	w.depose()
	w.drop(func(d *deferred) bool { return d.what == lateCommit })
	w.store.contents = to
	w.store.rewound = true
	clear(w.store.created)
	for _, each := range w.store.watches {
		each.interrupt()
	}
	for _, m := range w.machines {
		m.newcomer = false
		if m.process != nil {
			m.process.node.Lose("the store is down")
		}
		for _, v := range w.backend.volumes {
			v.disowned = true
			if m.journal.records[v.id] == nil {
				v.unrecorded = append(v.unrecorded, m)
			}
		}
		node := stored[model.Node](w, model.NodeKey(m.name))
		for _, each := range w.user.workloads {
			declared := stored[api.Workload](w, model.Key(each.ref()))
			a := stored[model.Assignment](w, model.AssignmentKey(m.name, each.ref()))
			if a != nil && (a.Release || node.Drained || declared.UID != a.UID || declared.Spec.Node != m.name || !declared.Deleted.IsZero()) {
				m.permit(each)
			}
		}
	}
	w.followBindings()
}

// heal ends every fault, and starts all that is down.
func (w *world) heal() {
	w.say("=== the faults stop")
	w.flakiness = 0
	w.weakest = ""
	w.healed = true
	for _, m := range w.machines {
		m.foreign = nil
		m.journal.full = false
		m.poolFull = false
		for _, p := range m.points {
			if p.mount != nil {
				p.mount.hung = false
			}
			if p.subPath != nil {
				p.subPath.hung = false
			}
		}
		m.partition(false)
		for _, k := range w.backend.kinds {
			m.setDriver(k, true)
		}
		m.start()
	}
}
