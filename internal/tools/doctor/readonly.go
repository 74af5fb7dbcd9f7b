package doctor

import (
	"context"
	"fmt"
	"strings"

	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/mounts"
)

// checkReadOnly finds the writable mounts that a recursive bind brought along
// from its source before its top alone was made read-only. One that the source
// does not have was put there on purpose.
func checkReadOnly(_ context.Context, e *exam) {
	type copied struct{ point, origin mounts.Place }
	originals := map[copied]*mounts.Mount{}
	for m := range e.host.all() {
		if point, parent := e.host.point(m); parent != nil && !parent.ReadOnly() {
			originals[copied{point, m.Origin()}] = m
		}
	}
	look := func(v *mountIndex, whose string) {
		reported := map[*mounts.Mount]bool{}
		for m := range v.all() {
			// A read-only "/" with writable exceptions is how a service is confined.
			point, bind := v.point(m)
			if bind == nil || bind.Path == "/" || !strings.HasPrefix(bind.Options, "ro") || m.ReadOnly() || reported[bind] {
				continue
			}
			if _, _, declared := belayPoint(bind.Path); declared {
				continue // belay leaves one writable only where the manifest asks for that
			}
			original := originals[copied{point, m.Origin()}]
			if original == nil || isSystemMount(original) || !v.visible(m) || !e.touches(m.Path) && !e.touches(original.Path) {
				continue
			}
			reported[bind] = true
			e.report(finding.Finding{
				Code: "writable-submount", Severity: finding.Warning, Path: m.Path,
				Message: fmt.Sprintf("%s is a read-only bind%s, but %s came along from %s and is writable", bind.Path, whose, describe(m), original.Path),
				Fix: "make the bind read-only throughout (Kubernetes: recursiveReadOnly: Enabled), or run `mount -o remount,bind,ro " +
					hostconf.Quote(m.Path) + "` there, and likewise for its other mounts",
			})
		}
	}
	look(e.own, "")
	for _, w := range e.watchers {
		if w.asked && w.ID != e.own.ID {
			look(w.mountIndex, " for "+w.name)
		}
	}
}
