package local

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/mounts"
)

// auditCallLimit bounds an audit's calls to the helper.
const auditCallLimit = 5 * time.Second

// StartAudits begins the work that no change in the store calls for: it follows
// the mount table, and at each interval checks the volumes and collects leftovers.
func (m *Machine) StartAudits(interval time.Duration) {
	m.Go(m.followMounts)
	m.Go(func() { m.grower.Run(m.Ctx) })
	m.Go(func() { m.followTrash(interval) })
	m.Go(func() { m.Every(reapEvery, func() { m.Reap(m.Ctx) }) })
	m.Go(func() { m.Every(interval, m.audit) })
	m.Go(func() {
		sweeper := m.newSweeper()
		sweeper.sweep()
		m.Every(interval, sweeper.sweep)
	})
	m.Go(func() {
		m.watchDisks(m.Ctx)
		m.Every(interval, m.auditDisks)
	})
}

func (m *Machine) audit() {
	healthy := m.probeAll()
	m.Loop.Do(func() {
		m.Node.Audit(healthy)
		if m.Controller != nil {
			m.Controller.Audit()
		}
	})
}

// probeAll returns the volumes that need no probe of their own. Whatever goes
// wrong here only leaves more that do.
func (m *Machine) probeAll() map[string]bool {
	var all []node.Expectation
	m.Loop.Do(func() { all = m.Node.Checklist() })
	if len(all) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(m.Ctx, auditCallLimit)
	defer cancel()
	passed, _ := m.Helper.ProbeAll(ctx, all)
	healthy := make(map[string]bool, len(passed))
	for i, ok := range passed {
		others, seen := healthy[all[i].Point.Volume]
		healthy[all[i].Point.Volume] = ok && (others || !seen)
	}
	return healthy
}

func (m *Machine) auditDisks() {
	ctx, cancel := context.WithTimeout(m.Ctx, auditCallLimit)
	defer cancel()
	_ = m.Helper.SweepImages(ctx) // the next audit tries again
	m.watchDisks(m.Ctx)
}

// followMounts has a volume probed as soon as somebody unmounts it.
func (m *Machine) followMounts() {
	err := mounts.Watch(m.Ctx, nil, func(change mounts.Change) {
		relative, inside := strings.CutPrefix(change.Mount.Path, m.Path+"/")
		if point, ok := layout.ParsePoint(relative); inside && ok && change.Removed {
			m.Loop.Do(func() { m.Node.Suspect(point) })
		}
	})
	if m.Ctx.Err() == nil {
		m.Log.Warn("a mount that vanishes is now noticed only at the next audit", "error", err)
	}
}

// sweeper collects what is left in the staging and workloads directories.
type sweeper struct {
	*Machine
	host   *points.Host
	logged []string
}

func (m *Machine) newSweeper() *sweeper { return &sweeper{Machine: m, host: points.New(m.Path)} }

// Sweep collects leftovers once.
func (m *Machine) Sweep() { m.newSweeper().sweep() }

// sweep removes entries that are not points itself, and leaves orphaned points
// to the node, which removes them under their volumes' locks.
func (s *sweeper) sweep() {
	problems, err := s.host.Sweep(s.Ctx)
	if err == nil {
		var found []layout.Point
		found, err = points.Points(s.Path)
		s.Loop.Do(func() { s.Node.Sweep(found) })
	}
	if err != nil && s.Ctx.Err() == nil {
		problems = append(problems, "leftovers cannot be collected: "+err.Error())
	}
	for _, problem := range problems {
		if !slices.Contains(s.logged, problem) {
			s.Log.Warn(problem)
		}
	}
	s.logged = problems
}
