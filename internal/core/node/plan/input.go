package plan

import (
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// Desired is what the store says of one volume. Unless Store is Current, it
// has only Reason and the uses that the node has declared for itself.
type Desired struct {
	Store StoreState
	// Reason tells the user why Store is not Current.
	Reason   string
	Node     *model.Node
	Position Position
	// Uses is sorted by target.
	Uses       []Use
	Attachment *model.Attachment
	// Assignments are all of the node's, by workload.
	Assignments map[api.Ref]*model.Assignment
}

// StoreState says how far the node can rely on the store.
type StoreState uint8

// The states of the store.
const (
	// Unreachable holds until the store is first read, and while it cannot be.
	// Work that needs no store goes on.
	Unreachable StoreState = iota
	// Unregistered holds while the store has no object for this node, or has
	// another root's. Work that needs no store goes on.
	Unregistered
	// Unreadable holds from an object that cannot be decoded until the store is
	// next read whole. All work stops.
	Unreadable
	// Older holds from when the store is found to lack what this node has acted
	// on, as after a restore, until the node is given a new epoch. All work stops.
	Older
	// Current holds otherwise: what the store says can be acted on.
	Current
)

// Use is what one assignment says of one volume.
type Use struct {
	model.Use
	// Target is the ID of the target that the use has or will have.
	Target   string
	Workload api.Ref
	UID      string
	// Release is set once the workload is to give the volume up.
	Release bool
}

// Observed is what the node itself knows of one volume.
type Observed struct {
	// ID is the volume's, Root the path of the node's root, and Boot the kernel's boot ID.
	ID, Root, Boot string
	// Driver is nil unless the volume's driver is connected.
	Driver  *model.DriverInfo
	Journal JournalState
	Hold    HoldState
	// Orphans are the volume's staging and target directories that the record does not cover.
	Orphans []layout.Point
	// Failures has the error of each step that has failed and not succeeded
	// since, under the step's String. JournalFailure is that of writing the journal.
	Failures       map[string]string
	JournalFailure string
}

// JournalState says how the record on disk compares with the one in memory. No
// step is taken unless it is Saved.
type JournalState uint8

// The states of a volume in the journal.
const (
	// Changed holds while an intent is not yet on disk.
	Changed JournalState = iota
	// New holds until a record is first on disk. No step has been taken for it,
	// so it can be withdrawn with nothing to undo.
	New
	// Withdrawing holds from when a New record is withdrawn until that is on
	// disk. A write that was in flight may have stored the record meanwhile.
	Withdrawing
	// Replacing is Withdrawing once another New record has taken its place.
	Replacing
	// Saved holds while every intent is on disk.
	Saved
)

// HoldState says how recently the store has agreed that the node holds the volume.
type HoldState uint8

// The states of a hold.
const (
	// HoldUnchecked holds unless another state does. The store must confirm the
	// hold before a stage, since the node's copy of it may be out of date.
	HoldUnchecked HoldState = iota
	// HoldTaken holds from when this process takes the hold until it makes the
	// record. A volume that needs a hold gets a new record in no other state.
	HoldTaken
	// HoldFresh holds from then until the first step ends or an intent changes.
	// A stage need not ask the store again.
	HoldFresh
)

// Untouched reports whether no step can have been taken for the volume.
func (o Observed) Untouched(r *Record) bool {
	return r == nil && len(o.Orphans) == 0 || o.Journal == New || o.Journal == Replacing
}

func (d *Desired) known() bool { return d.Store == Current }

// stopped reports whether even the work that needs no store must wait.
func (d *Desired) stopped() bool { return d.Store == Unreadable || d.Store == Older }

// Held reports whether the store shows this node's hold on the volume.
func (d *Desired) Held() bool { return d.Attachment != nil && d.Attachment.Held }

func (d *Desired) use(target string) *Use {
	i, ok := slices.BinarySearchFunc(d.Uses, target, func(u Use, id string) int { return strings.Compare(u.Target, id) })
	if !ok {
		return nil
	}
	return &d.Uses[i]
}

func (d *Desired) firstWanted() *Use {
	if i := slices.IndexFunc(d.Uses, func(u Use) bool { return !u.Release }); i >= 0 {
		return &d.Uses[i]
	}
	return nil
}

// Source returns the volume's source, from the record if that has it.
func (d *Desired) Source(r *Record) model.Source {
	switch {
	case r.Identified():
		return r.Source
	case d.firstWanted() != nil:
		return d.firstWanted().Source
	case len(d.Uses) > 0:
		return d.Uses[0].Source
	case d.Attachment != nil:
		return d.Attachment.Source
	default:
		return model.Source{}
	}
}

// FencedSince reports whether the node was fenced after it made the record.
func (d *Desired) FencedSince(r *Record) bool {
	return d.known() && r.Position.Store == d.Position.Store && r.Position.Term < d.Position.Term
}

// wants reports whether the target should be published. While the store is not
// known, the record has the latest that it said.
func (d *Desired) wants(t *Target) bool {
	if !d.known() {
		return !t.Final && t.UID != ""
	}
	u := d.use(t.ID)
	return !t.Final && u != nil && !u.Release && u.UID == t.UID
}

// Releasing returns the use that gives up a target or, if that is empty, one that gives
// up the volume. It prefers a use whose driver the operator has forgotten. It is nil
// if there is none.
func (d *Desired) Releasing(target string) *Use {
	var found *Use
	for i := range d.Uses {
		if u := &d.Uses[i]; u.Release && (target == "" || u.Target == target) && (found == nil || u.Forgotten) {
			found = u
		}
	}
	return found
}

// forgotten reports whether the operator has said that the volume's driver is gone for good.
func (d *Desired) forgotten() bool {
	return slices.ContainsFunc(d.Uses, func(u Use) bool { return u.Release && u.Forgotten })
}
