package node

import (
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// phase is what is known of one stage or publish.
type phase string

const (
	// absent: never asked for, or undone since.
	absent phase = ""
	// uncertain: may have happened. It is repeated if wanted, and undone if not.
	uncertain phase = "uncertain"
	// confirmed: this process has seen it succeed.
	confirmed phase = "confirmed"
	// undoing: the teardown may have begun, so it is finished before anything else.
	undoing phase = "undoing"
)

func (p phase) up() bool { return p == uncertain || p == confirmed }

// record is the journal's entry for one volume, and holds all that undoing it
// needs. It exists only while the node holds the volume, unless that is
// node-local. A record is never changed once others can see it; see clone.
type record struct {
	// Source is zero while nothing but a path is known of the volume.
	Source model.Source `json:"source"`
	// NodeID is the attachment's, so that a lost one can be written again.
	NodeID string `json:"nodeID,omitempty"`
	// Stages says whether the driver had a stage call when the volume was set
	// up. Without one, Stage still covers the checks around it.
	Stages  bool     `json:"stages,omitempty"`
	Stage   phase    `json:"stage,omitempty"`
	Targets []target `json:"targets,omitempty"`
	// Label and Group are what the volume is staged with.
	Label string `json:"label,omitempty"`
	Group *int64 `json:"group,omitempty"`
	// Dead is set while a dead staging mount is being taken down.
	Dead bool   `json:"dead,omitempty"`
	UUID string `json:"uuid,omitempty"`
	// Filesystems is all that the volume was seen as, in that Boot.
	Filesystems []Filesystem `json:"filesystems,omitempty"`
	Boot        string       `json:"boot,omitempty"`
	Standing    standing     `json:"standing"`
}

// standing says which store, and how late a one, a record answers to.
type standing struct {
	Store    string         `json:"store,omitempty"`
	Epoch    string         `json:"epoch,omitempty"`
	Term     uint64         `json:"term,omitempty"`
	Revision model.Revision `json:"revision,omitempty"`
}

// target is one workload's publish of a volume.
type target struct {
	ID string `json:"id"`
	// Workload, UID and Use are zero while nothing but the path is known.
	Workload api.Ref   `json:"workload,omitzero"`
	UID      string    `json:"uid,omitempty"`
	Use      model.Use `json:"use,omitzero"`
	Phase    phase     `json:"phase,omitempty"`
	// Final is set once the workload has given the volume up. A target that is
	// undone without it is published again.
	Final bool `json:"final,omitempty"`
	// Filesystem is what the workload was handed, in the record's Boot.
	Filesystem   Filesystem     `json:"filesystem,omitzero"`
	Content      model.Revision `json:"content,omitempty"`
	NeedsRestart time.Time      `json:"needsRestart,omitzero"`

	health  Health
	detail  string
	refresh bool
	// bare is set while the mount point may have been open to writes with no mount on it.
	bare bool
	// serving is set while the target may have a mount that was handed out, also by an earlier process.
	serving bool
	// unverified is set while a publish that failed may have replaced the mount.
	unverified bool
	// confirmation names the publish that confirmed the target, so that a probe
	// that began before it cannot overrule it.
	confirmation uint64
}

func (r *record) clone() *record {
	next := *r
	next.Targets = slices.Clone(r.Targets)
	next.Filesystems = slices.Clone(r.Filesystems)
	return &next
}

func (r *record) target(id string) *target {
	if r == nil {
		return nil
	}
	if i, ok := r.search(id); ok {
		return &r.Targets[i]
	}
	return nil
}

// ensure returns the target, added as uncertain if it is new.
func (r *record) ensure(id string) *target {
	i, ok := r.search(id)
	if !ok {
		r.Targets = slices.Insert(r.Targets, i, target{ID: id, Phase: uncertain})
	}
	return &r.Targets[i]
}

func (r *record) search(id string) (int, bool) {
	return slices.BinarySearchFunc(r.Targets, id, func(t target, id string) int { return strings.Compare(t.ID, id) })
}

func (r *record) has(test func(target) bool) bool { return slices.ContainsFunc(r.Targets, test) }

// covers reports whether undoing the record would remove the point.
func (r *record) covers(point layout.Point) bool {
	if point.Target == "" {
		return r != nil && r.Stages && r.Stage != absent
	}
	return r.target(point.Target) != nil && r.target(point.Target).Phase != absent
}

// leaving reports whether the volume is on its way down, and so takes no new target.
func (r *record) leaving() bool { return r != nil && r.Stage == undoing }

func (r *record) identified() bool { return r.Source.Driver != "" }

func (r *record) needsHold() bool { return r.identified() && !r.Source.Traits().NodeLocal }

// exclusive reports whether a mount of the volume that belay did not make
// keeps it from being given up.
func (r *record) exclusive() bool { return !r.Source.Inline() && !r.Source.Traits().Borrowed }

func (r *record) saw(filesystems ...Filesystem) {
	for _, filesystem := range filesystems {
		if filesystem != (Filesystem{}) && !slices.Contains(r.Filesystems, filesystem) {
			r.Filesystems = append(r.Filesystems, filesystem)
		}
	}
}

// abandon begins the teardown of everything.
func (r *record) abandon() {
	for i := range r.Targets {
		r.Targets[i].giveUp()
	}
	if r.Stage.up() {
		r.Stage = undoing
	}
}

func (t *target) giveUp() {
	if !t.Final {
		t.Phase, t.Final = undoing, true
	}
}

func (t *target) expectation(volume string, r *record) Expectation {
	return Expectation{
		Point:    layout.Point{Volume: volume, Target: t.ID},
		Block:    t.Use.Source.Block,
		ReadOnly: t.Use.ReadOnly || t.Use.Source.ReadOnly,
		UUID:     r.UUID,
		SubPaths: t.Use.SubPaths,
	}
}

// verified is the expectation of a target that has been confirmed.
func (t *target) verified(volume string, r *record) Expectation {
	expect := t.expectation(volume, r)
	expect.Filesystem = t.Filesystem
	return expect
}

// markerFormat is the version of the file beside each mount point.
const markerFormat = 1

// marker is that file: the record, with no target but the point's own.
type marker struct {
	Format int `json:"format"`
	record
}

func (r *record) marker(t *target) []byte {
	m := marker{Format: markerFormat, record: *r}
	m.Targets, m.Filesystems = nil, nil
	if t != nil {
		m.Targets = []target{{ID: t.ID, Workload: t.Workload, UID: t.UID, Use: t.Use}}
	}
	return model.Encode(m)
}
