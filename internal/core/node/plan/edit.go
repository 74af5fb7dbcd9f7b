package plan

import (
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// outdated reports whether the target was published with other settings than its
// own workload now asks for.
func (t *Target) outdated(u *Use) bool {
	has, asks := t.Use, u.Use
	switch {
	case !slices.Equal(has.SubPaths, asks.SubPaths), raisesLimit(has, asks):
		return true
	case has.Edition == asks.Edition:
		return false // no edit lies between them, so only two versions of belay can differ
	case has.Files != nil && asks.Files != nil && !reflect.DeepEqual(has.Files.Files, asks.Files.Files):
		return true
	default:
		return has.ReadOnly != asks.ReadOnly || !maps.Equal(has.Source.Attributes, asks.Source.Attributes)
	}
}

// serves reports whether a target is the use's own, and is or can be made what the
// use asks for. A restored store can ask for what the workload had before an edit.
func (r *Record) serves(t *Target, u *Use) bool {
	return t != nil && t.UID == u.UID && (u.Release || t.Final || !t.outdated(u) || r.conflict(u) == "")
}

// raisesLimit reports whether an emptyDir in memory is to have more room, which a
// publish gives it while it stays mounted.
func raisesLimit(has, asks model.Use) bool {
	limit := func(use model.Use) int64 {
		if use.Source.Driver != builtin.EmptyDir || use.Source.Attributes[builtin.AttrMemory] != "true" {
			return 0
		}
		size, _ := strconv.ParseInt(use.Source.Attributes[builtin.AttrSize], 10, 64)
		return size
	}
	return limit(has) > 0 && limit(asks) > limit(has)
}

// Left returns the assignment without the leaving uses that the node has released,
// or nil if there are none. It takes the same entries as [Workload].
func Left(a *model.Assignment, all []Progress) *model.Assignment {
	if a.Release || !slices.ContainsFunc(a.Uses, a.Releases) {
		return nil
	}
	own, planned := Workload(a, all)
	if !planned || !slices.ContainsFunc(own, func(p Progress) bool { return p.released }) {
		return nil
	}
	next := *a
	next.Uses = nil
	for i, use := range a.Uses {
		if !own[i].released {
			next.Uses = append(next.Uses, use)
		}
	}
	return &next
}
