package sim

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// readiness is a note's word that a workload may use a point.
type readiness struct {
	key   string
	use   *use
	point *point
}

// check holds the world to the promises that are about its state. Those that
// are about a call or a write are checked as that is made.
func (w *world) check() {
	for _, m := range w.machines {
		if p := m.process; p != nil {
			for _, key := range p.renoted {
				p.readNote(key)
			}
			p.renoted = p.renoted[:0]
			for _, r := range p.ready {
				if !r.point.disturbed && !r.holds() {
					w.violate(readyIsVerified, "%s is said to be ready on %s, and does not show its volume", r.point.path, m.name)
				}
			}
		}
	}
	for _, v := range w.backend.volumes {
		if v.singleWriter() {
			w.checkOneWriter(v)
		}
	}
}

// checkOneWriter counts subPaths, containers' mounts and open devices too.
func (w *world) checkOneWriter(v *volume) {
	var writer *machine
	for _, m := range w.machines {
		if m.showing(v, alive) == nil {
			continue
		}
		if writer != nil {
			w.violate(oneWriter, "%v is mounted or open on %s and on %s", v, writer.name, m.name)
		}
		writer = m
	}
}

func (v *volume) singleWriter() bool { return v.claim != nil && v.claim.access != api.ReadWriteMany }

func (r readiness) holds() bool {
	shown := r.point.mount
	if shown == nil || shown.dead || !r.use.is(shown.volume) || shown.raw != r.use.raw() {
		return false
	}
	return r.use.subPath == "" || r.point.subPath == shown.filesystem
}

func (p *process) readNote(key string) {
	w := p.world
	p.ready = slices.DeleteFunc(p.ready, func(r readiness) bool { return r.key == key })
	note, _ := p.board.Get(key)
	for _, volume := range note.Volumes {
		if volume.Step != api.StepReady {
			continue
		}
		uses := w.user.workload(model.Parse(key).Name).uses
		r := readiness{key, find(uses, func(u *use) bool { return u.name == volume.Name }), p.atPath(volume.Path)}
		p.ready = append(p.ready, r)
		if part := r.use.subPath; part != "" && volume.SubPaths[part] != r.point.SubPath(rootPath, part) {
			w.violate(readyIsVerified, "%s is said to be ready, without the path of its subPath", r.point.path)
		}
		if r.point.disturbed || !r.holds() {
			continue
		}
		r.point.mount.handed = true
		r.point.mount.volume.used = true
		for _, other := range p.ready {
			if r.use.claim != nil && !r.use.raw() && other.use.claim == r.use.claim && other.use.label != r.use.label && r.use.claim.access != api.ReadWriteMany {
				w.violate(oneLabel, "%s and %s are both ready", r.point.path, other.point.path)
			}
		}
		// What was said of an earlier assignment is spent once a later one is ready.
		if note.Revision == w.store.entries[key].Revision && p.permits[r.use.target] < w.store.created[key] {
			delete(p.permits, r.use.target)
		}
		if note.Revision == w.store.entries[key].Revision && p.discards[r.use.target] < w.store.created[key] {
			delete(p.discards, r.use.target)
		}
	}
}

func (w *world) checkWrite(entry store.Entry) {
	at, isNew := model.Parse(entry.Key), !w.store.has(entry.Key)
	if at.Kind == model.KindTombstone {
		w.noteTombstone(entry, w.backend.byID(at.Name), w.machine(at.Node))
	}
	if entry.Value == nil {
		return
	}
	if at.Kind != api.KindSecret {
		w.checkNoSecret("the store", entry.Value)
	}
	switch {
	case at.Kind == api.KindNode:
		w.machine(at.Name).checkFence(entry)
	case at.Kind == model.KindAssignment && isNew:
		w.store.created[entry.Key] = w.unique()
	case at.Kind == api.KindVolume && isNew:
		w.noteVolume(entry)
	}
}

// noteTombstone marks the cases in which an attachment may outlive its record:
// a forgotten node whose detach fails, a tombstone that runs out while the driver
// is failing, and one that gives way to an attachment to the root's new machine.
func (w *world) noteTombstone(entry store.Entry, v *volume, m *machine) {
	if v == nil {
		return
	}
	if entry.Value == nil {
		ended := stored[model.Tombstone](w, entry.Key)
		ranOut := !w.healed && w.now.After(ended.Until)
		takenOver := m.attachment(v) != nil && w.machineAt(ended.NodeID) != m
		v.strayed = v.strayed || ranOut || takenOver
		return
	}
	t, err := store.Decode[model.Tombstone](entry)
	must(err)
	if slices.Contains(v.attached, w.machineAt(t.NodeID)) && m.everFenced && m.everForgotten {
		v.overtaken = true
		w.needsAudit = true
	}
}

var secretForms = [][]byte{[]byte(secretValue), []byte(base64.StdEncoding.EncodeToString([]byte(secretValue)))}

func (w *world) checkNoSecret(where string, text []byte) {
	for _, form := range secretForms {
		if bytes.Contains(text, form) {
			w.violate(secretsStayIn, "%s has a secret's value", where)
		}
	}
}

func (w *world) checkNote(p *process, key string, note model.Note) {
	text := note.Reason
	for _, volume := range note.Volumes {
		text += volume.Reason
	}
	w.checkNoSecret("a note", []byte(text))
	if w.trace != nil {
		w.say("    %s: note on %s: %s", p.name, short(key), short(describe(note)))
	}
}

func describe(note model.Note) string {
	words := []string{string(note.State), note.Reason}
	for _, volume := range note.Volumes {
		words = append(words, "["+strings.TrimSpace(volume.Name+" "+string(volume.Step)+" "+volume.Reason)+"]")
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}

func (m *machine) attachment(v *volume) *model.Attachment {
	return stored[model.Attachment](m.world, model.AttachmentKey(m.name, v.id))
}

// target returns one of the volume's targets that passes the test.
func (m *machine) target(v *volume, test func(*point) bool) *point {
	return find(m.points, func(p *point) bool { return p.Volume == v.id && p.Target != "" && test(p) })
}

func (m *machine) checkSetUp(v *volume, p *point, request driver.MountRequest) {
	w, record := m.world, m.journal.read(v.id)
	held := func() bool {
		a := m.attachment(v)
		return a != nil && a.Held
	}
	m.checkZone(v)
	switch staging := m.atPath(request.StagingPath); {
	case record.Source.Handle != v.handle || !record.covers(p):
		w.violate(durableIntent, "%s sets up %s, which its journal lacks", m.name, p.path)
	case !v.kind.local && !w.store.rewound && !held():
		w.violate(durableIntent, "%s sets up %v without a hold", m.name, v)
	case p.called == undoing || staging != nil && staging.called == undoing:
		w.violate(callOrder, "%s sets up %s before an interrupted teardown is finished", m.name, p.path)
	case v.kind.Stages && v.claim != nil && p != staging && (staging == nil || staging.called != done):
		w.violate(callOrder, "%s publishes %v before it is staged", m.name, v)
	case v.kind.Attaches && v.claim != nil && !slices.Contains(v.attached, m) && !v.cut && !v.overtaken && !v.disowned:
		w.violate(callOrder, "%s sets up %v before it is attached", m.name, v)
	case v.kind.Attaches && v.claim != nil && request.AttachContext["boot"] != m.boot:
		w.violate(callOrder, "%s sets up %v with the device of another boot", m.name, v)
	case v.claim != nil && v.claim.secrets && request.Secrets["key"] != secretValue:
		w.violate(callOrder, "%s sets up %v without its credentials", m.name, v)
	case v.claim != nil && v.claim.access == api.ReadWriteOncePod && p != staging && p.mount == nil && !m.journal.everLost &&
		m.target(v, func(other *point) bool {
			return w.user.owner(other) != w.user.owner(p) && other.mount != nil && other.mount.handed
		}) != nil:
		w.violate(oneWriter, "%s publishes %v for a second workload", m.name, v)
	}
}

// checkUnmount lets a workload lose a mount that works only if its source said so.
func (m *machine) checkUnmount(p *point) {
	if p.mount != nil && p.mount.handed && !p.mount.dead && m.permits[p.Target] == 0 {
		m.world.violate(noBlindTeardown, "%s unmounts %s under its workload", m.name, p.path)
	}
}

func (m *machine) checkTearDown(v *volume, p *point, request driver.UnmountRequest) {
	w := m.world
	m.checkUnmount(p)
	switch {
	case p.subPath != nil:
		w.violate(subPathFirst, "%s unpublishes %s while its subPath is mounted", m.name, p.path)
	case p.Target != "":
		if v.kind == emptyDir && v.exists && !request.KeepData && m.discards[p.Target] == 0 {
			w.violate(dataIsKept, "%s deletes the scratch space %v", m.name, v)
		}
	case m.target(v, (*point).hasMount) != nil:
		w.violate(noBusyDetach, "%s unstages %v while it is published", m.name, v)
	case m.target(v, func(t *point) bool { return t.called != undone }) != nil:
		w.violate(callOrder, "%s unstages %v before it is unpublished", m.name, v)
	case p.mount != nil && !p.mount.dead && slices.Contains(m.foreign, p.mount.filesystem):
		w.violate(noBusyDetach, "%s unstages %v under a container's mount", m.name, v)
	}
}

// checkNotPaused wants every node heard after a restore, before anything but a
// create. One that was fenced and resumed need not be, since it was off, and nor
// need one that has only joined since.
func (w *world) checkNotPaused(call string) {
	for _, m := range w.machines {
		if !w.store.rewound || call == "Create" || m.everFenced || m.newcomer {
			continue
		}
		if node := stored[model.Node](w, model.NodeKey(m.name)); node.Epoch != node.Reported && node.Deleted.IsZero() {
			w.violate(noBlindTeardown, "%s is called before %s has reported its holds", call, m.name)
		}
	}
}

func (w *world) checkCreate(name string) {
	if !w.store.has(model.Key(ref(api.KindVolume, name))) {
		w.violate(durableIntent, "volume %s is made, and the store lacks it", name)
	}
}

func (w *world) checkDelete(v *volume) {
	if v.exists && !v.disowned && !v.overtaken && len(v.attached) > 0 {
		w.violate(callOrder, "%v is deleted while it is attached", v)
	}
	for _, m := range w.machines {
		// A fenced node that starts offline sets up its own volumes again, which no
		// controller can know. Their drivers run there, and refuse the call.
		if node := stored[model.Node](w, model.NodeKey(m.name)); v.kind.local && node != nil && m.journal.read(v.id).Position.Term < node.Term &&
			m.journal.records[v.id] != nil {
			continue
		}
		if m.showing(v, func(f *filesystem) bool { return !v.disowned && !slices.Contains(m.foreign, f) }) != nil {
			w.violate(dataIsKept, "%v is deleted while it is mounted on %s", v, m.name)
		}
	}
}

func (w *world) checkErasure(v *volume) {
	if !w.user.condemned[v.handle] && !v.overtaken {
		w.violate(dataIsKept, "the data of %v is deleted", v)
	}
}

func (m *machine) checkAttach(v *volume) {
	w := m.world
	m.checkZone(v)
	occupant := find(w.backend.volumes, func(other *volume) bool {
		return other != v && slices.Contains(other.attached, m) && !other.overtaken
	})
	if v.kind.MaxVolumes == 1 && occupant != nil && !w.store.rewound {
		w.violate(callOrder, "%v is attached to %s, which has room only for %v", v, m.name, occupant)
	}
	if !m.mayAttach(v) {
		w.violate(durableIntent, "%v is attached to %s, and the store does not say so", v, m.name)
	}
	if v.singleWriter() && !v.overtaken && !v.disowned && slices.ContainsFunc(v.attached, func(other *machine) bool { return other != m }) {
		w.violate(oneWriter, "%v is attached to %s and to another node", v, m.name)
	}
}

func (m *machine) checkDetach(v *volume) {
	switch w := m.world; {
	case !m.mayDetach(v):
		w.violate(noBlindTeardown, "%v is detached from %s, and the store does not say so", v, m.name)
	case m.showing(v, anyway) != nil && !v.overtaken:
		w.violate(noBusyDetach, "%v is detached from %s, where it is mounted or open", v, m.name)
	case !m.everFenced && slices.ContainsFunc(m.points, func(p *point) bool { return p.Volume == v.id && p.called != undone }):
		w.violate(callOrder, "%v is detached from %s before its teardown there", v, m.name)
	}
}
