package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/tools/finding"
)

func checkExpected(_ context.Context, e *exam) {
	mounted := func(point string) bool {
		m := e.own.holding(point)
		// An automount is there when it is asked for, which the doctor must not do.
		return m != nil && (m.Path == point || m.Type == "autofs")
	}
	reported := map[string]bool{"/": true}
	for _, want := range e.configured {
		if mounted(want.Point) {
			continue
		}
		point, err := bounded("resolve "+want.Point, answerTimeout, func() (string, error) { return hostconf.Toward(want.Point, want.Point), nil })
		if err != nil {
			e.skip("%s was not checked: %v", want.Point, err)
			continue
		}
		inUse := slices.ContainsFunc(e.Paths, func(path string) bool { return fspath.Contains(point, path) })
		if mounted(point) || reported[point] || !e.touches(point) && !e.touches(want.Point) || want.Manual && !inUse || systemPath(point) {
			continue
		}
		reported[point] = true
		f := finding.Finding{
			Code: "expected-mount-missing", Severity: finding.Error, Path: point,
			Message: want.String() + ", but nothing is mounted there",
			Fix:     "stop what writes there, then run `" + want.Command() + "`; if the disk is gone for good, remove it from " + want.By(),
		}
		if holder := e.own.holding(point); holder != nil {
			f.Message += fmt.Sprintf(", so what is written there goes to %s at %s", describe(holder), holder.Path)
		}
		if want.Optional || want.Manual {
			f.Severity = finding.Warning
		}
		e.report(f)
	}
}
