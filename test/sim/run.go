package sim

import (
	"fmt"
	"io"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// Run plays one seed, and returns the first violation, if there is one. It
// writes all that happens to trace, unless that is nil.
func Run(seed uint64, trace io.Writer) *Violation {
	w := newWorld(seed, trace)
	return w.play(w.randomStory)
}

func (w *world) randomStory() {
	w.furnish()
	w.storm()
	w.heal()
	w.runFor(0)
	delete(w.barred, thaw)
	if v := pick(w, w.backend.volumes); v != nil && v.claim != nil && w.oneIn(3) {
		w.say("=== %v is stuck", v)
		w.stuck = v
		w.user.act(pick(w, w.machines))
		w.requireConvergence()
		w.stuck = nil
	}
	w.requireConvergence()
	if w.oneIn(4) {
		w.requireIdleAudit()
	}
	w.requireCleanEnd()
}

// furnish makes a small world, in which things are likely to collide.
func (w *world) furnish() {
	for _, name := range []string{"a", "b", "c"}[:pick(w, []int{1, 1, 1, 2, 2, 2, 3})] {
		w.addMachine(name)
	}
	csi := w.addDriver(model.DriverInfo{Attaches: !w.oneIn(4), Stages: !w.oneIn(4), Lists: w.oneIn(2)})
	w.embeds = w.sole()
	w.fences = !w.sole() && w.oneIn(2)
	csi.MaxVolumes = pick(w, []int64{0, 0, 0, 1})
	csi.naive = w.oneIn(2)
	csi.stats = w.oneIn(2)
	csi.zoned = w.oneIn(4)
	w.chooseExpansion(csi)
	for _, m := range w.machines {
		m.zone = pick(w, zones)
	}
	for range pick(w, []int{1, 1, 2}) {
		c := claim{kind: pick(w, []*kind{csi, csi, csi, csi, csi, disk, dir}), access: api.ReadWriteOnce, reclaim: api.Retain}
		if c.kind.csi {
			c.access = pick(w, []api.AccessMode{api.ReadWriteOnce, api.ReadWriteOnce, api.ReadWriteOncePod, api.ReadWriteMany})
			c.reclaim = pick(w, []api.ReclaimPolicy{api.Retain, api.Delete})
			c.secrets = w.oneIn(4)
		}
		c.raw = c.kind != dir && w.oneIn(5)
		if c.kind.zoned && w.oneIn(3) {
			c.zone = pick(w, w.machines).zone
		}
		added := w.user.addClaim(c)
		w.say("%s is %s %s %s (raw: %t, zone: %q)", added.name, c.kind.Name, c.access, c.reclaim, c.raw, c.zone)
	}
	labelled := w.oneIn(6)
	for i := range pick(w, []int{1, 2, 2, 2, 3}) {
		uses := []use{{claim: pick(w, w.user.claims)}}
		if other := pick(w, w.user.claims); other != uses[0].claim && w.oneIn(3) || w.oneIn(20) {
			uses = append(uses, use{claim: other})
		} else if w.oneIn(4) {
			uses = append(uses, use{kind: pick(w, []*kind{emptyDir, secretFiles, nfs, csi})})
		}
		for j := range uses {
			if !uses[j].raw() && w.oneIn(4) {
				uses[j].subPath = "part"
			}
		}
		added := w.user.addWorkload(uses...)
		if labelled {
			added.setLabel(i % 2)
		}
	}
	w.say("%+v on %d machines", *csi, len(w.machines))
	for _, m := range w.machines {
		m.start()
	}
	if w.oneIn(5) {
		w.user.configure(csi, api.DriverSpec{Republish: w.oneIn(2), PodInfo: w.oneIn(2), SELinuxMount: w.oneIn(2)})
	}
}

func (w *world) addDriver(info model.DriverInfo) *kind {
	info.Name = fmt.Sprint("csi", len(w.backend.kinds)-builtIns)
	info.Provisions = true
	info.Lists = info.Lists && info.Attaches
	k := &kind{DriverInfo: info, csi: true}
	w.backend.kinds = append(w.backend.kinds, k)
	return k
}

// storm lets the user work among faults. Each run has only some kinds of fault,
// so that those meet each other often.
func (w *world) storm() {
	var possible []fault
	for _, f := range faults {
		if (!f.cluster || !w.sole()) && w.oneIn(3) {
			for range f.weight {
				possible = append(possible, f)
			}
		}
	}
	w.barred[thaw] = true
	w.flakiness = pick(w, []int{0, 100, 30, 10})
	if w.oneIn(2) {
		w.weakest = pick(w, effects)
	}
	w.user.apply(w.user.workloads[0], pick(w, w.machines))
	for range 3 + w.random.IntN(10) {
		w.poll()
		if w.oneIn(3) {
			w.runTo(pick(w, effects))
			w.runSteps(w.random.IntN(5))
		} else {
			w.runSteps(w.random.IntN(pick(w, []int{4, 25, 60, 150})))
		}
		switch m := pick(w, w.machines); {
		case m.process == nil && w.oneIn(2):
			m.start()
		case len(possible) > 0 && !w.oneIn(3):
			pick(w, possible).strike(w, m)
		default:
			w.user.act(m)
		}
	}
	w.poll()
	w.runSteps(w.random.IntN(pick(w, []int{30, 30, 200})))
}

var effects = []string{
	"Create", "Delete", "Attach", "Detach", "Stage", "Unstage", "Publish", "Unpublish", "Expand", "ExpandOnNode",
	"Prepare", "Finish", "Probe", "CheckUnused", "Clear", "Journal", "Record", "node's Commit", "controller's Commit", syncing,
}

// runTo stops before an effect, if one comes soon, so that the brief moments get
// their share of faults.
func (w *world) runTo(effect string) *task {
	w.poll()
	for range 200 {
		if t := find(w.tasks, func(t *task) bool { return t.next == effect }); t != nil || !w.step() {
			return t
		}
	}
	return nil
}

func (w *world) runSteps(count int) {
	for range count {
		if !w.step() {
			at, ok := w.nextWake()
			if !ok || w.oneIn(4) {
				return
			}
			w.sleepUntil(at)
		}
	}
}

func (u *user) act(m *machine) {
	w := u.world
	switch chosen, c, roll := pick(w, u.workloads), pick(w, u.claims), w.random.IntN(25); {
	case roll >= 21:
		u.resize(c)
	case roll < 1:
		u.edit(chosen, m)
	case roll < 4:
		u.editVolumes(chosen, m)
	case roll < 10:
		u.apply(chosen, m)
	case roll < 15:
		u.delete(chosen.ref())
	case roll < 17:
		u.delete(ref(api.KindClaim, c.name))
	case roll < 18:
		u.destroy(c.name)
	case roll < 19:
		u.delete(pick(w, []api.Ref{secretRef, ref(api.KindClass, c.name), ref(api.KindVolume, c.volume)}))
	case roll < 20:
		u.rotateSecret()
	case len(m.points) > 0:
		u.release(m, pick(w, m.points).path)
	}
}
