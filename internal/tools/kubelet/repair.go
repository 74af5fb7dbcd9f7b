package kubelet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const maxSteps = 1000

// errReplaced is a site that kubelet has set up anew since it was first seen.
var errReplaced = errors.New("it has been set up again meanwhile")

// repair is the work on one site.
type repair struct {
	// first is the site as it was first reported. Its age is judged from that, since each step
	// of the repair changes it.
	first       *site
	kubeletWait time.Duration
	done        []step
	// log is what was done, or would be.
	log      []string
	finished bool
	stopped  error
}

func (r *repair) active() bool { return !r.finished && r.stopped == nil }

// dryRun records the steps that fix would take, or why it would stop.
func (e *examiner) dryRun(ctx context.Context, l *snapshot, repairs []*repair) {
	var cleared []string
	for _, r := range repairs {
		if !r.active() {
			continue
		}
		r.stopped = l.checkRepairable(r.first, cleared)
		if r.stopped == nil {
			_, r.stopped = checkUnused(ctx, r.first, l.sites, cleared)
		}
		if r.stopped == nil {
			r.stopped = checkNothingHidden(e.root, r.first)
		}
		if r.stopped == nil {
			r.stopped = l.checkCordon(r.first)
		}
		if r.stopped == nil && r.first.pod == "" && len(l.publishers(r.first.points[0])) == 0 {
			r.stopped = l.checkForgotten(r.first)
		}
		if r.stopped == nil {
			r.stopped = e.reachDrivers(ctx, r.first)
		}
		if r.stopped == nil {
			cleared = append(cleared, r.first.path)
			for _, s := range l.plan(r.first) {
				r.log = append(r.log, s.String())
			}
		}
	}
}

// fix takes the pods before the volumes that they have published. For each it
// first removes what blocks a running kubelet, and lets that finish if it will.
func (e *examiner) fix(ctx context.Context, l *snapshot, repairs []*repair) {
	if l.kubelet.PID != 0 {
		// The pod may have been deleted a moment ago.
		e.waitForKubelet(ctx, repairs, func(*repair) time.Duration { return reactionTime })
	}
	for _, pods := range []bool{true, false} {
		group := slices.DeleteFunc(slices.Clone(repairs), func(r *repair) bool { return (r.first.pod != "") != pods })
		for _, r := range group {
			e.advance(ctx, r, false)
		}
		e.waitForKubelet(ctx, group, func(r *repair) time.Duration { return r.kubeletWait })
		for _, r := range group {
			e.advance(ctx, r, true)
		}
	}
}

// waitForKubelet waits until kubelet has removed the sites, or its time for that is up.
func (e *examiner) waitForKubelet(ctx context.Context, repairs []*repair, kubeletWait func(*repair) time.Duration) {
	for start := time.Now(); slices.ContainsFunc(repairs, func(r *repair) bool { return r.active() && time.Since(start) < kubeletWait(r) }); {
		select {
		case <-ctx.Done():
			return
		case <-time.After(250 * time.Millisecond):
		}
		e.noteVanished(slices.DeleteFunc(slices.Clone(repairs), func(r *repair) bool { return !r.active() })...)
	}
}

// noteVanished ends the repairs of the sites that kubelet has removed meanwhile.
func (e *examiner) noteVanished(repairs ...*repair) {
	sites, err := scan(e.root)
	if err != nil {
		return // The next step meets the same error, and reports it.
	}
	now := snapshot{sites: sites}
	for _, r := range repairs {
		if now.site(r.first.path) == nil {
			r.finished, r.stopped, r.log = true, nil, append(r.log, "kubelet removed "+r.first.path)
		}
	}
}

// advance takes a repair's steps. Unless final is set, it stops before the final ones.
func (e *examiner) advance(ctx context.Context, r *repair, final bool) {
	for r.active() {
		l, s, v, err := e.recheck(ctx, r)
		r.stopped = err
		if err != nil {
			e.noteVanished(r)
			return
		}
		// A quarantine may be repeated, since an unmount can uncover more files at the same path.
		steps := slices.DeleteFunc(l.plan(s), func(next step) bool {
			return next.verb != quarantine && slices.ContainsFunc(r.done, func(done step) bool {
				return done.verb == next.verb && done.path == next.path && done.mount.ID == next.mount.ID
			})
		})
		switch {
		case len(r.done) >= maxSteps:
			r.stopped = errors.New("it keeps changing while it is being repaired; find what writes there, and run again")
		case steps[0].final() && !final:
			if s.pod == "" {
				r.kubeletWait = l.kubeletWait(s)
			}
			return
		case steps[0].final() && l.checkUnstage(s) != nil:
			r.stopped = l.checkUnstage(s)
		default:
			// A step may fail because kubelet took it first.
			r.stopped = e.take(ctx, r, l, s, v, steps[0])
			if r.stopped != nil {
				e.noteVanished(r)
			}
		}
	}
}

// recheck proves again that a site may be repaired. The slow searches come
// first, so that the list of pods is the last thing read before a step.
func (e *examiner) recheck(ctx context.Context, r *repair) (*snapshot, *site, *userScan, error) {
	l, err := e.readDisk()
	if err != nil {
		return nil, nil, nil, err
	}
	s := l.site(r.first.path)
	if s == nil {
		return nil, nil, nil, errReplaced // The caller checks whether it is simply gone.
	}
	if s.pod == "" && s.points[0].written.After(r.first.points[0].written) && r.first.points[0].damage == "" {
		return nil, nil, nil, errReplaced
	}
	v, err := checkUnused(ctx, s, l.sites, nil)
	if err == nil {
		err = checkNothingHidden(e.root, s)
	}
	if err == nil {
		err = e.reachDrivers(ctx, r.first)
	}
	if err == nil {
		e.askCluster(ctx, l)
		l.grace = 0
		err = l.checkRepairable(s, nil)
	}
	return l, s, v, err
}

// reachDrivers keeps a repair from starting that could not be finished.
func (e *examiner) reachDrivers(ctx context.Context, s *site) error {
	for _, p := range s.points {
		if p.handle != "" {
			if _, err := e.drivers.find(ctx, p.driver); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *examiner) take(ctx context.Context, r *repair, l *snapshot, s *site, v *userScan, next step) (err error) {
	line := next.String()
	switch next.verb {
	case unpin:
		err = releasePin(next.path)
	case unmount:
		err = unmountOther(ctx, s, l.sites, next.mount, v)
	case quarantine:
		var to string
		to, err = moveToQuarantine(e.root, s, next.path)
		if err == nil {
			line += " in " + to
		}
	case save:
		var to string
		to, err = copyToQuarantine(e.root, s, next.path)
		if err == nil {
			line += " to " + to
		}
	case unpublish, unstage:
		var service *nodeService
		service, err = e.drivers.find(ctx, next.point.driver)
		if err == nil {
			// The driver knows the root as kubelet spells it.
			err = service.undo(ctx, next.verb, next.point.volume, l.kubelet.Root+next.path[len(e.root):])
		}
	case restore:
		err = restoreMetadata(e.root, l.node, next.point)
	case remove:
		err = removeSite(ctx, e.root, s)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", line, err)
	}
	r.done, r.log, r.finished = append(r.done, next), append(r.log, line), next.verb == remove
	return nil
}
