package node

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// situation is all that the planner knows of one volume besides its record.
type situation struct {
	desired
	observed
}

// desired is what the store says of one volume.
type desired struct {
	// doubt says why the store's word is not known. The other fields are then zero,
	// except for the uses that the node has declared for itself.
	doubt string
	// frozen stops even the work that needs no store.
	frozen     bool
	node       *model.Node
	standing   standing
	uses       []use // sorted by target
	attachment *model.Attachment
}

// use is one assignment's word about one volume.
type use struct {
	model.Use
	target   string
	workload api.Ref
	uid      string
	release  bool
}

// observed is what the node itself knows.
type observed struct {
	boot string
	// driver is nil unless the volume's driver is connected.
	driver *model.DriverInfo
	// durable is set once every intent in the record is on disk.
	durable bool
	// unused is set until the record is first on disk, before which no call is made.
	unused bool
	// dropping is set while a record that was given up unused may still be on disk.
	dropping bool
	// won is set between this process's taking the hold and its making the record.
	won bool
	// orphans are the volume's points that no record has.
	orphans []layout.Point
}

func (d desired) known() bool { return d.doubt == "" }

func (d desired) held() bool { return d.attachment != nil && d.attachment.Held }

func (d desired) use(target string) *use {
	i, ok := slices.BinarySearchFunc(d.uses, target, func(u use, id string) int { return strings.Compare(u.target, id) })
	if !ok {
		return nil
	}
	return &d.uses[i]
}

func (d desired) firstWanted() *use {
	if i := slices.IndexFunc(d.uses, func(u use) bool { return !u.release }); i >= 0 {
		return &d.uses[i]
	}
	return nil
}

// source is the volume's, from whatever knows it.
func (d desired) source(r *record) model.Source {
	switch {
	case r != nil && r.identified():
		return r.Source
	case d.firstWanted() != nil:
		return d.firstWanted().Source
	case len(d.uses) > 0:
		return d.uses[0].Source
	case d.attachment != nil:
		return d.attachment.Source
	default:
		return model.Source{}
	}
}

// void reports whether the node was fenced after it made the record.
func (d desired) void(r *record) bool {
	return d.known() && r.Standing.Store == d.standing.Store && r.Standing.Term < d.standing.Term
}

// wants reports whether the target should be published. While the store is
// silent, the journal has the last word that was heard.
func (d desired) wants(t target) bool {
	if !d.known() {
		return !t.Final && t.UID != ""
	}
	u := d.use(t.ID)
	return !t.Final && u != nil && !u.release && u.uid == t.UID
}

// wait is a step that cannot be taken yet. The zero wait is none.
type wait struct {
	step   api.Step
	reason string
}

// obstacle says what keeps the volume from being staged and published.
func (s situation) obstacle(r *record) wait {
	source := s.source(r)
	switch {
	case s.frozen:
		return wait{api.StepUnknown, s.doubt}
	case s.driver == nil:
		return wait{api.StepStage, notConnected(source.Driver)}
	case source.Traits().NodeLocal:
		return wait{}
	case !s.known():
		return wait{api.StepHold, s.doubt}
	case s.node.Fence != nil:
		return wait{api.StepHold, "this node is fenced; run belay node resume once it may hold volumes again"}
	case s.attachment == nil || s.node.Boot != s.boot || !s.attachment.CurrentFor(s.node) || s.misplaced(r):
		return wait{step: api.StepAttach}
	case !s.attachment.Held || r == nil && !s.won:
		return wait{step: api.StepHold}
	default:
		return wait{}
	}
}

func notConnected(name string) string {
	return fmt.Sprintf("driver %s is not connected; start it with its socket in the root's %s directory", name, layout.Drivers)
}

// clash says why a use cannot share the volume as the record has it, if so.
func clash(r *record, u *use) string {
	other := "an earlier workload"
	if i := slices.IndexFunc(r.Targets, func(t target) bool { return t.UID != "" && t.ID != u.target }); i >= 0 {
		other = r.Targets[i].Workload.String()
	}
	own := r.target(u.target)
	label, byMount := r.Label, mountLabel(u.Use)
	if i := slices.IndexFunc(r.Targets, func(t target) bool { return t.Use.Label != "" && t.Use.Label != u.Label }); i >= 0 && u.Label != "" {
		other, label, byMount = r.Targets[i].Workload.String(), r.Targets[i].Use.Label, u.Label
	}
	rival := slices.IndexFunc(r.Targets, func(t target) bool { return t.UID != "" && t.Workload != u.workload && t.Phase != absent })
	switch {
	case own == nil && rival >= 0 && u.Source.Access == api.ReadWriteOncePod:
		// The controller sees to this, except for a workload that the store has lost.
		return fmt.Sprintf("the volume is ReadWriteOncePod, and %s has it; delete or release that", r.Targets[rival].Workload)
	case label != byMount:
		return fmt.Sprintf("%s asks for the SELinux label %q, but the volume is mounted with %q for %s; give both one label",
			u.workload, byMount, label, other)
	case !r.Source.Traits().Borrowed && !sameMount(r.Source.DriverVolume, u.Source.DriverVolume):
		return fmt.Sprintf("%s asks for other mount options, filesystem type or access mode than the volume is mounted with for %s; make them agree",
			u.workload, other)
	case own != nil && own.UID != "" && !samePublish(own.Use, u.Use):
		return fmt.Sprintf("an earlier %s left the volume mounted with other settings; apply it as it was, or run belay volume release %s",
			u.workload, u.workload.Name)
	default:
		return ""
	}
}

func mountLabel(u model.Use) string {
	if u.LabelByMount {
		return u.Label
	}
	return ""
}

func sameMount(a, b model.DriverVolume) bool {
	return a.Access == b.Access && a.Block == b.Block && a.FSType == b.FSType && a.ReadOnly == b.ReadOnly &&
		slices.Equal(normalOptions(a.MountOptions), normalOptions(b.MountOptions))
}

func samePublish(a, b model.Use) bool {
	// An emptyDir that is a plain directory stays one, whatever limit is asked for later.
	plain := a.Source.Driver == builtin.EmptyDir && len(a.Source.Attributes) == 0 && b.Source.Attributes[builtin.AttrMemory] == ""
	return a.ReadOnly == b.ReadOnly && sameMount(a.Source.DriverVolume, b.Source.DriverVolume) && (plain || maps.Equal(a.Source.Attributes, b.Source.Attributes))
}

func normalOptions(options []string) []string {
	return slices.Compact(slices.Sorted(strings.SplitSeq(strings.Join(options, ","), ",")))
}
