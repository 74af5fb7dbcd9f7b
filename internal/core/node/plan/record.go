package plan

import (
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// Record is the journal's entry for one volume, and has all that is needed to
// tear the volume down. It exists only while the node holds the volume, unless
// the volume is node-local. Steps read records while they run, so a record is
// never changed once it has been returned.
type Record struct {
	// Source is zero while nothing but a path is known of the volume.
	Source model.Source `json:"source"`
	// NodeID is copied from the attachment, so that a lost one can be written again.
	NodeID string `json:"nodeID,omitempty"`
	// Stages says whether the driver had a stage call when the volume was set
	// up. If not, the stage and unstage steps make only belay's own checks.
	Stages bool  `json:"stages,omitempty"`
	Stage  Phase `json:"stage,omitempty"`
	// Targets is sorted by ID.
	Targets []Target `json:"targets,omitempty"`
	// Label and Group are what the volume is staged with.
	Label string `json:"label,omitempty"`
	Group *int64 `json:"group,omitempty"`
	// Size is what the node has grown the volume to since it was staged, and Growth
	// is what came of the last try if that failed.
	Size   int64       `json:"size,omitempty"`
	Growth *api.Growth `json:"growth,omitempty"`
	// Dead is set while a dead staging mount is being taken down.
	Dead bool   `json:"dead,omitempty"`
	UUID string `json:"uuid,omitempty"`
	// Filesystems lists every filesystem that the volume has been seen as in that Boot.
	Filesystems []Filesystem `json:"filesystems,omitempty"`
	Boot        string       `json:"boot,omitempty"`
	// Position is where the store was when the record's intents last changed.
	Position Position `json:"standing"`
}

// Position is a place in the history of one store. Epoch and Term are those of
// the node's object there.
type Position struct {
	Store    string         `json:"store,omitempty"`
	Epoch    string         `json:"epoch,omitempty"`
	Term     uint64         `json:"term,omitempty"`
	Revision model.Revision `json:"revision,omitempty"`
}

// sameHistory reports whether the revisions of two positions can be compared.
func (p Position) sameHistory(other Position) bool {
	return p.Store == other.Store && p.Epoch == other.Epoch
}

// Phase is what is known of one stage or publish.
type Phase string

// The phases.
const (
	// Absent holds if the step was never intended, or has been undone since.
	Absent Phase = ""
	// Uncertain holds while the step may have happened. It is repeated if it is
	// still wanted, and undone if not.
	Uncertain Phase = "uncertain"
	// Confirmed holds once this process has seen the step succeed.
	Confirmed Phase = "confirmed"
	// Undoing holds while the teardown may have begun. It is finished before
	// anything is set up again.
	Undoing Phase = "undoing"
)

// Up reports whether the step is done or is meant to be.
func (p Phase) Up() bool { return p == Uncertain || p == Confirmed }

// Target is one workload's mount of a volume.
type Target struct {
	ID string `json:"id"`
	// Workload, UID and Use are zero while nothing but the path is known.
	Workload api.Ref   `json:"workload,omitzero"`
	UID      string    `json:"uid,omitempty"`
	Use      model.Use `json:"use,omitzero"`
	Phase    Phase     `json:"phase,omitempty"`
	// Final is set once the workload has given the volume up. A target that is
	// undone without it is published again.
	Final bool `json:"final,omitempty"`
	// Kept is set while the workload is released, and the target stays only for its data.
	Kept bool `json:"kept,omitempty"`
	// Filesystem is what the workload was handed, in the record's Boot.
	Filesystem Filesystem `json:"filesystem,omitzero"`
	// Content is the revision of the secret or config map that was published.
	Content model.Revision `json:"content,omitempty"`
	// NeedsRestart is when the mount that the workload was handed was last lost.
	NeedsRestart time.Time `json:"needsRestart,omitzero"`

	// Health and Detail are from the latest look at the mount. Neither they nor
	// the fields below are stored.
	Health Health     `json:"-"`
	Detail string     `json:"-"`
	Mount  MountState `json:"-"`
	// republish is set when an audit has asked for the publish to be repeated.
	republish bool
	// confirmation numbers the publish that confirmed the target, so that a
	// probe that began before that publish cannot overrule it.
	confirmation uint64
}

// MountState is what this process knows of a target's mount point.
type MountState uint8

// The states of a mount point.
const (
	// NotServing holds until a workload is handed the mount, and again once it
	// is unpublished.
	NotServing MountState = iota
	// Bare holds from when the mount point is found with no mount until a
	// publish succeeds. A workload may have written to the directory itself.
	Bare
	// Serving holds while a workload may have the mount, from this process or
	// from an earlier one.
	Serving
	// Unverified is Serving after a publish that failed, and so may have
	// replaced the mount with another.
	Unverified
	// Assumed is Serving for a raw target that shows in no mount table, and that an
	// earlier process of this boot may have published.
	Assumed
)

func (t *Target) serving() bool { return t.Mount != NotServing && t.Mount != Bare }

// HandedOut reports whether the workload was given the mount in this boot.
func (t *Target) HandedOut() bool { return t.Filesystem != Filesystem{} }

// Faulty reports whether the mount is known not to give the workload its volume.
func (t *Target) Faulty() bool { return t.Health == Dead || t.Health == Wrong || t.Health == Unmounted }

// giveUp begins the target's last teardown.
func (t *Target) giveUp() {
	if !t.Final {
		t.Phase, t.Final = Undoing, true
	}
}

func isUp(t *Target) bool      { return t.Phase.Up() }
func isUndoing(t *Target) bool { return t.Phase == Undoing }
func isFinal(t *Target) bool   { return t.Final }
func notFinal(t *Target) bool  { return !t.Final }

func (r *Record) clone() *Record {
	next := *r
	next.Targets = slices.Clone(r.Targets)
	next.Filesystems = slices.Clone(r.Filesystems)
	return &next
}

// Target returns the target with that ID, or nil. The record may be nil.
func (r *Record) Target(id string) *Target {
	if r == nil {
		return nil
	}
	if i, ok := r.search(id); ok {
		return &r.Targets[i]
	}
	return nil
}

// ensure returns the target with that ID, which is added as uncertain if it is new.
func (r *Record) ensure(id string) *Target {
	i, ok := r.search(id)
	if !ok {
		r.Targets = slices.Insert(r.Targets, i, Target{ID: id, Phase: Uncertain})
	}
	return &r.Targets[i]
}

func (r *Record) search(id string) (int, bool) {
	return slices.BinarySearchFunc(r.Targets, id, func(t Target, id string) int { return strings.Compare(t.ID, id) })
}

func (r *Record) find(test func(*Target) bool) *Target {
	if r == nil {
		return nil
	}
	for i := range r.Targets {
		if test(&r.Targets[i]) {
			return &r.Targets[i]
		}
	}
	return nil
}

// Has reports whether some target passes the test. The record may be nil.
func (r *Record) Has(test func(*Target) bool) bool { return r.find(test) != nil }

// Covers reports whether tearing the record down would remove that staging or
// target directory. The record may be nil.
func (r *Record) Covers(point layout.Point) bool {
	if point.Target == "" {
		return r != nil && r.Stages && r.Stage != Absent
	}
	t := r.Target(point.Target)
	return t != nil && t.Phase != Absent
}

// unstaging reports whether the volume is on its way down, and so takes no new target.
func (r *Record) unstaging() bool { return r != nil && r.Stage == Undoing }

// TearingDown reports whether the volume is being unstaged, or a workload has given it up.
func (r *Record) TearingDown() bool { return r.unstaging() || r.Has(isFinal) }

// OnlyKept reports whether the record is there for nothing but kept data.
func (r *Record) OnlyKept() bool {
	return len(r.Targets) > 0 && !r.Has(func(t *Target) bool { return !t.Kept || t.Phase == Undoing })
}

// Identified reports whether the record says which volume it is of.
func (r *Record) Identified() bool { return r != nil && r.Source.Driver != "" }

// NeedsHold reports whether another node could reach the volume.
func (r *Record) NeedsHold() bool { return r.Identified() && !r.Source.Traits().NodeLocal }

// Exclusive reports whether a mount of the volume that belay did not make
// keeps it from being released.
func (r *Record) Exclusive() bool { return !r.Source.Inline() }

// FilesystemsWith returns the record's filesystems, and those of more that it lacks.
func (r *Record) FilesystemsWith(more ...Filesystem) []Filesystem {
	all := slices.Clip(r.Filesystems)
	for _, filesystem := range more {
		if filesystem != (Filesystem{}) && !slices.Contains(all, filesystem) {
			all = append(all, filesystem)
		}
	}
	return all
}

// WithRepublish returns the record with a publish due for each target whose
// driver wants one at every audit. It returns r itself if there is none.
func (r *Record) WithRepublish() *Record {
	if !r.Has(func(t *Target) bool { return t.Use.Republish }) {
		return r
	}
	next := r.clone()
	for i := range next.Targets {
		next.Targets[i].republish = next.Targets[i].Use.Republish
	}
	return next
}

// WithoutContent returns the record with no knowledge of which revision of its
// files a target shows, so that they are published again.
func (r *Record) WithoutContent(target string) *Record {
	if r.Target(target) == nil {
		return r
	}
	next := r.clone()
	next.Target(target).Content = 0
	return next
}
