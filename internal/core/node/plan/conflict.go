package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// conflict says why a use cannot share the volume as it is mounted, or returns "".
func (r *Record) conflict(u *Use) string {
	if r == nil {
		return ""
	}
	other := "an earlier workload"
	if t := r.find(func(t *Target) bool { return t.UID != "" && t.ID != u.Target }); t != nil {
		other = t.Workload.String()
	}
	has, asks := r.Label, mountLabel(u.Use)
	if t := r.find(func(t *Target) bool { return t.Use.Label != "" && t.Use.Label != u.Label }); t != nil && u.Label != "" {
		other, has, asks = t.Workload.String(), t.Use.Label, u.Label
	}
	own := r.Target(u.Target)
	otherUser := r.find(func(t *Target) bool { return t.UID != "" && t.Workload != u.Workload && t.Phase != Absent })
	switch {
	case own == nil && otherUser != nil && u.Source.Access == api.ReadWriteOncePod:
		// The controller prevents this, except for a workload that the store has lost.
		return fmt.Sprintf("the volume is ReadWriteOncePod, and %s has it; delete or release that", otherUser.Workload)
	case has != asks:
		return fmt.Sprintf("%s asks for the SELinux label %q, but the volume is mounted with %q for %s; give both one label",
			u.Workload, asks, has, other)
	case !r.Source.Traits().Borrowed && !sameMount(r.Source.DriverVolume, u.Source.DriverVolume):
		return fmt.Sprintf("%s asks for other mount options, filesystem type or access mode than the volume is mounted with for %s; make them agree",
			u.Workload, other)
	case own != nil && own.UID != "" && !samePublish(own.Use, u.Use):
		reason := fmt.Sprintf("an earlier %s left the volume mounted with other settings; apply it as it was, or run belay volume release %s",
			u.Workload, u.Workload.Name)
		if r.Source.Driver == builtin.EmptyDir {
			reason += ", which deletes this emptyDir's files"
		}
		return reason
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
	return a.ReadOnly == b.ReadOnly && sameMount(a.Source.DriverVolume, b.Source.DriverVolume) &&
		(plain || raisesLimit(a, b) || maps.Equal(a.Source.Attributes, b.Source.Attributes))
}

func normalOptions(options []string) []string {
	return slices.Compact(slices.Sorted(strings.SplitSeq(strings.Join(options, ","), ",")))
}
