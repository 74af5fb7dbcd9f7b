package sim

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// patience is longer than any stall and the backoffs that follow it.
const patience = 5 * time.Minute

// settle runs until all is done that can be. It audits only after a fault that
// raises no event, so that a lost wake-up shows.
func (w *world) settle() (rests bool) {
	rests = w.runFor(patience)
	for round := 0; w.needsAudit; round++ {
		// One audit may find a dead mount, and only the next its lost attachment.
		w.needsAudit = round == 0
		rests = w.auditAll()
	}
	return rests
}

func (w *world) auditAll() (rests bool) {
	for _, m := range w.machines {
		if m.process != nil {
			m.process.audit()
		}
	}
	return w.runFor(patience)
}

// supply applies again the classes and the secret that claims may be waiting for.
func (u *user) supply() {
	var objects api.Objects
	for _, c := range u.claims {
		declared := stored[model.Claim](u.world, model.Key(ref(api.KindClaim, c.name)))
		if c.kind.csi && declared != nil && declared.Volume == "" && !u.world.store.has(model.Key(ref(api.KindClass, c.name))) {
			objects.Classes = append(objects.Classes, c.class())
		}
	}
	if slices.ContainsFunc(u.claims, func(c *claim) bool { return c.secrets }) && !u.world.store.has(model.Key(secretRef)) {
		objects.Secrets = []api.Data{u.secret()}
	}
	if len(objects.Refs()) > 0 {
		u.store("what is missing", objects, u.world.machines[0])
		u.world.settle()
	}
}

// answerOlderStore runs the command that a node asks for. A marker whose removal a
// power cut has undone looks, once the journal is lost too, like a hold that
// the store has forgotten.
func (w *world) answerOlderStore() {
	if slices.ContainsFunc(w.machines, func(m *machine) bool { return m.journal.everLost && m.everCut && m.process.node.StoreIsOlder() }) {
		if w.embeds {
			w.machines[0].stop()
		}
		w.depose()
		w.store.rewound = true
		w.newEpoch()
		w.machines[0].start()
		w.settle()
	}
}

// requireConvergence wants every workload ready or gone, as its user last said,
// unless the world itself gives a reason why it cannot be.
func (w *world) requireConvergence() {
	w.settle()
	w.answerOlderStore()
	w.user.supply()
	rests := w.runFor(0)
	promise := converges
	if w.stuck != nil {
		promise = noneIsDelayed
	}
	for _, each := range w.user.workloads {
		declared := stored[api.Workload](w, model.Key(each.ref()))
		if declared == nil || w.waitsForStuck(each) {
			continue
		}
		m := w.machine(declared.Spec.Node)
		node := stored[model.Node](w, model.NodeKey(m.name))
		switch {
		case slices.ContainsFunc(each.uses, w.beyondRepair):
			rests = true
		case !declared.Deleted.IsZero():
			w.violate(promise, "%s is still being deleted: %s", each.name, w.whyNot(each, m))
		case node.Drained || node.Fence != nil:
		default:
			for _, u := range each.uses {
				ready := slices.ContainsFunc(m.process.ready, func(r readiness) bool { return r.use == u && r.holds() && w.upToDate(r) })
				if u.in(declared) && !ready && !w.excused(u, m) {
					w.violate(promise, "volume %s of %s is not ready on %s: %s", u.name, each.name, m.name, w.whyNot(each, m))
				}
			}
		}
	}
	if w.stuck == nil {
		w.requireGrowth()
	}
	if w.stuck == nil && !w.store.rewound {
		w.checkNothingUnwanted()
	}
	if !rests && w.stuck == nil && !w.store.rewound {
		w.violate(comesToRest, "a step is still being retried")
	}
	w.stopIfBroken()
}

// checkNothingUnwanted finds what a move or a drain has left behind, which the
// deletion of everything would hide.
func (w *world) checkNothingUnwanted() {
	for _, m := range w.machines {
		node := stored[model.Node](w, model.NodeKey(m.name))
		var wanted []*use
		for _, each := range w.user.workloads {
			declared := stored[api.Workload](w, model.Key(each.ref()))
			for _, u := range each.uses {
				if declared != nil && u.in(declared) && declared.Spec.Node == m.name && !node.Drained && node.Fence == nil {
					wanted = append(wanted, u)
				}
			}
		}
		if w.unexplainable(m) {
			continue
		}
		for _, p := range m.points {
			if p.Target != "" && p.hasMount() && !slices.ContainsFunc(wanted, func(u *use) bool { return u.target == p.Target }) {
				w.violate(nothingLeaks, "%s is still mounted on %s", p.path, m.name)
			}
		}
		for _, v := range w.backend.volumes {
			uses := func(u *use) bool { return u.is(v) }
			present := slices.Contains(v.attached, m) || m.showing(v, anyway) != nil
			if present && !v.overtaken && !slices.ContainsFunc(wanted, uses) {
				w.violate(nothingLeaks, "%v is still on %s", v, m.name)
			}
		}
	}
}

// requireIdleAudit wants an audit of a sound world to change nothing.
func (w *world) requireIdleAudit() {
	if !w.runFor(0) || len(w.store.list(tombstones)) > 0 {
		return
	}
	before := w.store.revision
	if rests := w.auditAll(); !rests || w.store.revision != before {
		w.violate(comesToRest, "an audit has work to do when all is well")
	}
	w.stopIfBroken()
}

const tombstones = "tombstones/"

// upToDate reports whether a secret's volume shows what the store has.
func (w *world) upToDate(r readiness) bool {
	if r.use.kind != secretFiles {
		return true
	}
	secret := stored[api.Data](w, model.Key(secretRef))
	return secret == nil || string(secret.Values[editionKey]) == r.point.edition
}

func (w *world) whyNot(each *workload, m *machine) string {
	note, _ := m.process.board.Get(model.AssignmentKey(m.name, each.ref()))
	planned, _ := w.store.leader.board.Get(model.Key(each.ref()))
	return describe(note) + "; " + describe(planned)
}

// waitsForStuck reports whether a workload has the stuck volume, or shares a
// ReadWriteOncePod claim with one that has. After a restore all wait for all.
func (w *world) waitsForStuck(each *workload) bool {
	has := func(some *workload, c *claim) bool {
		return slices.ContainsFunc(some.uses, func(u *use) bool { return u.claim == c })
	}
	return w.stuck != nil && (w.store.rewound || slices.ContainsFunc(w.user.workloads, func(other *workload) bool {
		return has(other, w.stuck.claim) && (other == each || slices.ContainsFunc(other.uses, func(u *use) bool {
			return u.claim != nil && u.claim.access == api.ReadWriteOncePod && has(each, u.claim)
		}))
	}))
}

// beyondRepair reports a volume that has been destroyed since the store's backup,
// that a deposed leader has changed where no listing shows it, or that has lost
// its attachment to a node which the driver now calls by another ID.
func (w *world) beyondRepair(u *use) bool {
	return u.claim != nil && slices.ContainsFunc(w.backend.volumes, func(v *volume) bool {
		return v.claim == u.claim && (v.disowned && !v.exists || v.overtaken && (!v.exists || !v.kind.Lists) || w.lostUnderOldID(v))
	})
}

func (w *world) lostUnderOldID(v *volume) bool {
	return (v.cut || v.overtaken) && slices.ContainsFunc(w.machines, func(m *machine) bool {
		a := m.attachment(v)
		return a != nil && a.Held && a.NodeID != m.nodeID() && !slices.Contains(v.attached, m)
	})
}

// hasOwnerlessData reports whether a machine has data that a lost store knew the owner
// of, and no record does. Only the user can say that it is not a new claim's.
func (w *world) hasOwnerlessData(m *machine) bool {
	return w.store.rewound && slices.ContainsFunc(w.backend.volumes, func(v *volume) bool {
		object := stored[model.Volume](w, model.Key(ref(api.KindVolume, v.handle)))
		return v.exists && v.home == m && object != nil && object.ClaimLost
	})
}

// excused reports whether something that the user must settle keeps a volume
// from a workload on a machine.
func (w *world) excused(u *use, m *machine) bool {
	c := u.claim
	if c == nil {
		return u.kind == secretFiles && !w.store.has(model.Key(secretRef))
	}
	object := stored[model.Volume](w, model.Key(ref(api.KindVolume, c.volume)))
	if object != nil && object.Node != "" && object.Node != m.name || w.outOfReach(c, m) {
		return true
	}
	if (object == nil || object.Retained) && c.kind.local && w.hasOwnerlessData(m) {
		return true
	}
	for _, other := range w.machines {
		for _, each := range w.user.workloads {
			for _, rival := range each.uses {
				if rival.claim != nil && (rival != u || other != m) && other.has(each, rival) && w.inTheWay(u, m, rival, other) {
					return true
				}
			}
		}
		// A stage that nothing explains keeps the volume on its node, and with its label.
		record := other.journal.read(c.id())
		if w.unexplainable(other) && record.Stage != "" &&
			(other != m && c.access != api.ReadWriteMany || other == m && u.label != "" && len(record.Targets) == 0) {
			return true
		}
	}
	// Such a stage also takes up one of the node's slots, as does a volume that the
	// user has deleted while it was mounted for a workload that the store has lost.
	return u.kind.MaxVolumes > 0 && w.unexplainable(m) && slices.ContainsFunc(w.backend.volumes, func(v *volume) bool {
		record := m.journal.read(v.id)
		claimed := slices.ContainsFunc(w.user.claims, func(each *claim) bool { return each.id() == v.id })
		return v.id != c.id() && v.kind == u.kind && record.Stage != "" && (len(record.Targets) == 0 || !claimed)
	})
}

// has reports whether a use has its volume on the machine, or may have.
func (m *machine) has(each *workload, u *use) bool {
	p := m.at(layout.Point{Volume: u.claim.id(), Target: u.target})
	switch a := stored[model.Assignment](m.world, model.AssignmentKey(m.name, each.ref())); {
	case p.mount != nil:
		return true
	case a != nil && slices.ContainsFunc(a.Uses, func(assigned model.Use) bool { return assigned.Name == u.name }):
		// It may itself wait, for a reason that is checked in its turn.
		return u.claim.access == api.ReadWriteOncePod || m.attachment(m.world.backend.named(u.kind, u.claim.volume, m)) != nil
	default:
		// A target that nothing explains counts as use, also between two mounts.
		return m.world.unexplainable(m) && slices.ContainsFunc(m.journal.read(p.Volume).Targets, func(t entryTarget) bool { return t.ID == p.Target })
	}
}

// inTheWay reports whether a rival that has its volume keeps a use from its own.
func (w *world) inTheWay(u *use, m *machine, rival *use, other *machine) bool {
	switch c := u.claim; {
	case rival.claim != c:
		return other == m && rival.kind == u.kind && u.kind.MaxVolumes > 0
	case c.access == api.ReadWriteOncePod:
		return true
	case other != m:
		return c.access == api.ReadWriteOnce
	default:
		// A dead mount is repaired only once every target on it is explained.
		return u.label != rival.label || w.unexplainable(m) && m.showing(w.backend.named(c.kind, c.volume, m), dead) != nil
	}
}

// unexplainable reports whether a machine may have points that no source explains.
func (w *world) unexplainable(m *machine) bool { return w.store.rewound || m.journal.everLost }

// requireCleanEnd deletes everything, and wants nothing left.
func (w *world) requireCleanEnd() {
	w.say("=== everything is deleted")
	w.deleteAll(api.KindWorkload)
	w.settle()
	for _, m := range w.machines {
		if w.unexplainable(m) {
			w.releaseAll(m)
		}
	}
	w.detachByHand()
	w.deleteAll(api.KindClaim)
	w.settle()
	w.user.supply()
	w.deleteAll(api.KindVolume, api.KindClass, api.KindSecret, api.KindDriver)
	rests := w.settle()
	if len(w.store.list(tombstones)) > 0 {
		w.sleepUntil(w.now.Add(tombstoneLife + time.Second))
		rests = w.auditAll()
	}
	w.checkNothingLeft()
	w.checkNothingRemembered()
	if !rests {
		w.violate(comesToRest, "a step is still being retried when nothing is left")
	}
	w.stopIfBroken()
}

func (w *world) deleteAll(kinds ...api.Kind) {
	for _, kind := range kinds {
		for _, entry := range w.store.list(model.Prefix(kind, "")) {
			what := model.Parse(entry.Key).Ref
			if kind == api.KindVolume && stored[model.Volume](w, entry.Key).InPool() {
				w.user.destroy(what.Name)
			} else {
				w.user.delete(what)
			}
		}
	}
}

// releaseAll follows the advice that belay gives about what is unexplained.
func (w *world) releaseAll(m *machine) {
	for range 2 {
		advice := m.process.node.Warnings()
		for _, each := range w.user.workloads {
			note, _ := m.process.board.Get(model.AssignmentKey(m.name, each.ref()))
			advice = append(advice, note.Reason)
		}
		for _, line := range advice {
			if _, name, ok := strings.Cut(line, "belay volume release "); ok {
				w.user.release(m, name)
			}
		}
		w.settle()
	}
}

// detachByHand removes the attachments that belay cannot know of, which would
// keep their volumes from being deleted.
func (w *world) detachByHand() {
	for _, v := range w.backend.volumes {
		for _, m := range slices.Clone(v.attached) {
			unknowable := slices.Contains(v.unrecorded, m) || v.disowned && (m.vacated || m.everFenced || m.journal.everLost)
			if unknowable || v.strayed || v.overtaken && v.claim.secrets {
				m.unplug(v)
			}
		}
	}
}

func (w *world) checkNothingLeft() {
	leak := func(format string, args ...any) { w.violate(nothingLeaks, format, args...) }
	for _, m := range w.machines {
		for _, p := range m.points {
			if p.exists || p.hasMount() || p.called != undone {
				leak("%s is left on %s (exists: %t, mounted: %t, a call is owed: %t)", p.path, m.name, p.exists, p.hasMount(), p.called != undone)
			}
		}
		if len(m.journal.records) > 0 {
			leak("the journal of %s still has %v", m.name, slices.Sorted(maps.Keys(m.journal.records)))
		}
	}
	for _, entry := range w.store.list("") {
		if kind := model.Parse(entry.Key).Kind; kind != model.KindCluster && kind != api.KindNode {
			note, _ := w.store.leader.board.Get(entry.Key)
			leak("the store still has %s: %s", entry.Key, describe(note))
		}
	}
	for _, v := range w.backend.volumes {
		switch {
		case len(v.attached) > 0:
			leak("%v is still attached to %s", v, v.attached[0].name)
		case v.disowned || v.overtaken:
		case v.exists && v.kind == emptyDir && !v.home.journal.everLost, v.exists && v.claim != nil && v.claim.reclaim == api.Delete && !w.user.givenUp[v.handle]:
			leak("%v still exists", v)
		}
	}
	for _, m := range w.machines {
		notes := m.process.board.List("")
		if t := m.process.term; t != nil {
			maps.Copy(notes, t.board.List(""))
		}
		for _, key := range slices.Sorted(maps.Keys(notes)) {
			if !w.store.has(key) {
				leak("%s still has a note on %s: %s", m.name, key, cmp.Or(describe(notes[key]), "an empty one"))
			}
		}
	}
}
