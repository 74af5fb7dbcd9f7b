package daemon

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/mounts"
)

const (
	defaultAudit = time.Minute
	// choreLimit bounds an audit's calls to the helper.
	choreLimit = 5 * time.Second
)

// startChores begins the work that no change in the store calls for.
func (d *Daemon) startChores(ctx context.Context) {
	sweeper := &sweeper{Daemon: d, host: points.New(d.path)}
	if d.config.Mode == Once {
		sweeper.sweep()
		if d.reap(ctx) {
			d.Settle(ctx) // the command may need what a killed run still has
		}
		return
	}
	d.background.Go(d.followMounts)
	d.background.Go(func() {
		var memory trimmer
		d.every(reapEvery, func() {
			d.reap(d.ctx)
			memory.trim()
		})
	})
	interval := cmp.Or(d.config.Audit, defaultAudit)
	d.background.Go(func() { d.every(interval, d.audit) })
	d.background.Go(func() {
		sweeper.sweep()
		d.every(interval, sweeper.sweep)
	})
	d.background.Go(func() {
		d.watchDisks(d.ctx)
		d.every(interval, d.tendDisks)
	})
}

func (d *Daemon) audit() {
	healthy := d.screen()
	d.loop.Do(func() {
		if d.node.Audit(healthy); d.controller != nil {
			d.controller.Audit()
		}
	})
}

// screen returns the volumes that need no probe of their own. Whatever goes
// wrong here only leaves more that do.
func (d *Daemon) screen() map[string]bool {
	var all []node.Expectation
	d.loop.Do(func() { all = d.node.Checklist() })
	if len(all) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(d.ctx, choreLimit)
	defer cancel()
	passed, _ := d.helper.Screen(ctx, all)
	healthy := make(map[string]bool, len(passed))
	for i, ok := range passed {
		others, seen := healthy[all[i].Point.Volume]
		healthy[all[i].Point.Volume] = ok && (others || !seen)
	}
	return healthy
}

func (d *Daemon) tendDisks() {
	ctx, cancel := context.WithTimeout(d.ctx, choreLimit)
	defer cancel()
	_ = d.helper.SweepImages(ctx) // the next audit tries again
	d.watchDisks(d.ctx)
}

// every calls fn at about that interval, so that nodes do not fall into step.
func (d *Daemon) every(interval time.Duration, fn func()) {
	for {
		select {
		case <-d.ctx.Done():
			return
		case <-time.After(interval - rand.N(interval/10+1)):
			fn()
		}
	}
}

// followMounts has a volume probed as soon as somebody unmounts it.
func (d *Daemon) followMounts() {
	err := mounts.Watch(d.ctx, nil, func(change mounts.Change) {
		relative, inside := strings.CutPrefix(change.Mount.Path, d.path+"/")
		if point, ok := layout.ParsePoint(relative); inside && ok && change.Removed {
			d.loop.Do(func() { d.node.Suspect(point) })
		}
	})
	if d.ctx.Err() == nil {
		d.config.Log.Warn("a mount that vanishes is now noticed only at the next audit", "error", err)
	}
}

// sweeper collects what is left in the staging and workloads directories.
type sweeper struct {
	*Daemon
	host   *points.Host
	logged []string
}

// sweep removes entries that are not points itself, and leaves orphaned points
// to the node, which removes them under their volumes' locks.
func (s *sweeper) sweep() {
	problems, err := s.host.Sweep(s.ctx)
	if err == nil {
		var found []layout.Point
		found, err = points.Points(s.path)
		s.loop.Do(func() { s.node.Sweep(found) })
	}
	if err != nil && s.ctx.Err() == nil {
		problems = append(problems, "leftovers cannot be collected: "+err.Error())
	}
	for _, problem := range problems {
		if !slices.Contains(s.logged, problem) {
			s.config.Log.Warn(problem)
		}
	}
	s.logged = problems
}
