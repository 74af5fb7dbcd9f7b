package doctor

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/mounts"
)

func checkVisibility(_ context.Context, e *exam) {
	for _, w := range e.watchers {
		s := visibilityCheck{exam: e, watcher: w, hops: map[[2]int]error{}, reported: map[int]bool{}, missed: map[*mounts.Mount]bool{}}
		s.checkMounts()
		if w.asked {
			s.checkPaths()
		}
	}
}

// visibilityCheck compares the host's mounts with those that one process sees.
type visibilityCheck struct {
	*exam
	watcher
	// hops caches why mounts do not pass from one mount to another.
	hops     map[[2]int]error
	reported map[int]bool
	missed   map[*mounts.Mount]bool
}

// checkMounts finds the mounts in place of which the process sees the directory
// that they cover, or a bind of a directory inside that.
func (s *visibilityCheck) checkMounts() {
	covered := map[mounts.Place]*mounts.Mount{}
	for m := range s.host.all() {
		point, below := s.host.point(m)
		if below == nil || isSystemMount(m) || m.Origin() == point || !s.host.visible(m) {
			continue
		}
		covered[point] = m
		for name, receiver := range s.paths(point) {
			s.reportUnseen(m, name, receiver)
		}
	}
	for receiver := range s.all() {
		for dir := range upward(path.Dir(receiver.Root)) {
			if m := covered[mounts.Place{Device: receiver.Device, Path: dir}]; m != nil && !receiver.Deleted && s.visible(receiver) {
				s.reportUnseen(m, receiver.Path, receiver)
			}
		}
	}
}

func (s *visibilityCheck) reportUnseen(m *mounts.Mount, name string, receiver *mounts.Mount) {
	if wanted := s.covers(m) || s.asked && s.named(name); s.missed[m] || !wanted {
		return
	}
	// If the host has the same bind, also without the mount, that is deliberate.
	if twin := s.host.holding(name); twin != nil && twin.Path == receiver.Path && twin.Origin() == receiver.Origin() {
		return
	}
	// The kubelet has no use for other pods' volumes under a second name.
	if !s.asked && pathOwner(m.Path).Kind != "" && name != m.Path {
		return
	}
	s.missed[m] = true
	_, below := s.host.point(m)
	cause := "it was bound without the mounts beneath it, or the mount was removed there"
	if err := s.hop(below, receiver); err != nil {
		cause = err.Error()
		s.reportBlocker(err)
	}
	s.report(finding.Finding{
		Code: "mount-not-visible", Severity: finding.Error, Path: m.Path,
		Message: fmt.Sprintf("%s is mounted at %s, but at %s %s sees the directory beneath it, on %s: %s",
			describe(m), m.Path, name, s.name, describe(below), cause),
		Fix: "restart the process with a recursive bind that follows the host (docker: -v DIR:DIR:rslave; Kubernetes: mountPropagation: HostToContainer), " +
			"and move what it wrote beneath the mount",
	})
}

// hop says why a mount on source would not reach receiver, which shows the same filesystem.
func (s *visibilityCheck) hop(source, receiver *mounts.Mount) error {
	key := [2]int{source.ID, receiver.ID}
	if err, known := s.hops[key]; known {
		return err
	}
	// Each is asked about as if it were alone, since the host's mount now covers the path.
	root := source.Root
	if fspath.Contains(root, receiver.Root) {
		root = receiver.Root
	}
	alone := func(ns *mounts.Namespace, m *mounts.Mount) (*mounts.Namespace, string) {
		return &mounts.Namespace{Self: ns.Self, Processes: ns.Processes, Mounts: mounts.Table{*m}}, path.Join(m.Path, root[len(m.Root):])
	}
	from, at := alone(s.host.Namespace, source)
	to, target := alone(s.Namespace, receiver)
	s.hops[key] = s.scan.Propagates(from, at, to, target)
	return s.hops[key]
}

// reportBlocker reports the mount at which propagation stops, once.
func (s *visibilityCheck) reportBlocker(err error) {
	var stop *mounts.PropagationError
	if !errors.As(err, &stop) || stop.Reason == mounts.Unrelated || stop.Reason == mounts.MasterUnseen || s.reported[stop.Hop.Mount.ID] {
		return
	}
	s.reported[stop.Hop.Mount.ID] = true
	fix := "restart the process with slave propagation (docker: -v DIR:DIR:rslave; Kubernetes: mountPropagation: HostToContainer)"
	if stop.Reason == mounts.NotShared {
		fix = "run `mount --make-rshared " + hostconf.Quote(stop.Hop.Mount.Path) + "` on the host, then " + fix
	}
	s.report(finding.Finding{
		Code: "propagation-private", Severity: finding.Warning, Path: stop.Hop.Mount.Path,
		Message: fmt.Sprintf("new mounts do not reach %s: %v", s.name, stop), Fix: fix,
	})
}

// checkPaths asks of each path that the user gave whether the process has it
// at all, and would have a mount that came later.
func (s *visibilityCheck) checkPaths() {
	for _, name := range s.Paths {
		source := s.host.holding(name)
		if source == nil || s.missed[source] {
			continue
		}
		place, _ := source.Place(name)
		var stops []error
		for _, receiver := range s.paths(place) {
			stops = append(stops, s.hop(source, receiver))
		}
		if receiver := s.holding(name); len(stops) == 0 && receiver != nil {
			place, _ := receiver.Place(name)
			for _, source := range s.host.paths(place) {
				if !isSystemMount(source) {
					stops = append(stops, s.hop(source, receiver))
				}
			}
		}
		switch {
		case len(stops) > 0 && !slices.Contains(stops, nil):
			s.reportBlocker(stops[0])
		case source.Path != "/" && !s.devices[source.Device]:
			s.report(finding.Finding{
				Code: "mount-not-visible", Severity: finding.Error, Path: source.Path,
				Message: fmt.Sprintf("%s is mounted at %s, but %s has no mount of it", describe(source), source.Path, s.name),
				Fix:     "restart the process with that path bound into it",
			})
		}
	}
}

// requireShared reports a directory whose mounts are meant for other namespaces, and cannot reach them.
func (e *exam) requireShared(v *mountIndex, dir, whose string) {
	if m := v.holding(dir); m != nil && m.Shared == 0 {
		e.report(finding.Finding{
			Code: "propagation-private", Severity: finding.Warning, Path: dir,
			Message: fmt.Sprintf("%s is on the mount at %s, which is not shared, so mounts do not pass between it and a driver in a container", whose, m.Path),
			Fix:     "run `mount --make-rshared " + hostconf.Quote(m.Path) + "`, then restart the drivers",
		})
	}
}
