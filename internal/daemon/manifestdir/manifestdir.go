// Package manifestdir keeps a store as a watched directory of manifests declares it.
//
// The store records which file declares each object, so a file that cannot be
// read keeps its objects with no copy of it being made. A workload is released
// only when the directory has been read twice, a grace period apart, on the
// filesystem that it is known to be on, and lacked the workload both times.
// Every other object that is no longer declared stays, for `belay delete`.
//
// A directory or a filesystem that belay has not read before has said nothing
// about the workloads of the earlier one. Those that it does not declare are
// disowned and not released.
package manifestdir

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/apiserver"
)

// Target is the part of a [server.Service] that a source uses.
type Target interface {
	Apply(ctx context.Context, objects api.Objects, options apiserver.ApplyOptions) ([]api.Change, error)
	DeleteAs(ctx context.Context, manifest string, refs ...api.Ref) ([]api.Change, error)
	Disown(ctx context.Context, manifest string, refs ...api.Ref) ([]api.Change, error)
	DeclaredBy(ctx context.Context) (map[string][]api.Ref, error)
	Workloads() apiserver.Collection[api.Workload]
	WaitGone(ctx context.Context, refs []api.Ref, report func(api.Progress) error) error
}

// Config says what a source follows, and for whom.
type Config struct {
	// Dir is absolute. If it is empty, all that the node's files declared is disowned.
	Dir  string
	Node string
	// State is a file for this source alone. Removing it accepts the filesystem
	// that Dir is on now.
	State  string
	Log    *slog.Logger
	Target Target
	// Filter, if set, is given all that the readable files declare, and returns
	// the part to apply. What it leaves out is not released for that.
	Filter func(api.Objects) api.Objects
}

const (
	// grace outlasts an editor's rename, and a file that is half written.
	grace = 2 * time.Second
	// quiet lets a burst of events end before the directory is read.
	quiet = 50 * time.Millisecond
	// rescan finds what raises no event: a mount, or a change behind a link.
	rescan = 5 * time.Second
	// audit is how often the store is compared with a directory that has not changed.
	audit = time.Minute
	// patience is how long a directory may take to answer before it counts as hung.
	patience = 2 * time.Second
	// onceLimit bounds what a single command spends on the directory.
	onceLimit  = 10 * time.Second
	firstRetry = 100 * time.Millisecond
)

// Source follows one directory. Only Warnings may be called concurrently.
type Source struct {
	config        Config
	grace, rescan time.Duration

	// known is the state file's content, even if it could not be written.
	known memory
	saved bool
	// pendingChanges has the workloads that will be released if nothing changes.
	pendingChanges map[api.Ref]pendingChange

	mu       sync.Mutex
	warnings []string
	notices  []string
}

// New returns a source that has not yet touched anything.
func New(config Config) *Source { return &Source{config: config, grace: grace, rescan: rescan} }

// Warnings says what is wrong with the directory and its files.
func (s *Source) Warnings() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.warnings)
}

// outcome is what one pass leaves to do and to say.
type outcome struct {
	problems, notices []string
	// due is when the first grace period ends.
	due time.Time
	// replaced is the workloads that are to be made again once they have gone.
	replaced []api.Ref
	// failed says that the directory or the store did not answer.
	failed bool
}

func (o outcome) settled() bool {
	return !o.failed && len(o.problems) == 0 && o.due.IsZero() && len(o.replaced) == 0
}

func failure(format string, args ...any) outcome {
	return outcome{failed: true, problems: []string{fmt.Sprintf(format, args...)}}
}

func (s *Source) report(ctx context.Context, o outcome) {
	if ctx.Err() != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, problem := range o.problems {
		if !slices.Contains(s.warnings, problem) {
			s.config.Log.Warn(problem)
		}
	}
	for _, notice := range o.notices {
		if !slices.Contains(s.notices, notice) {
			s.config.Log.Info(notice)
		}
	}
	s.warnings, s.notices = o.problems, o.notices
}

// Run follows the directory until ctx ends.
func (s *Source) Run(ctx context.Context) {
	wake := make(chan struct{}, 1)
	poke := func() {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
	r := &reader{dir: s.config.Dir, changed: poke}
	defer r.close()
	var (
		waits    sync.WaitGroup
		awaited  sync.Map
		last     outcome
		compared snapshot
		expires  time.Time
	)
	defer waits.Wait()
	for retry := firstRetry; ctx.Err() == nil; {
		began := time.Now()
		seen := r.read(ctx)
		if !last.settled() || began.After(expires) || !reflect.DeepEqual(seen, compared) {
			last, compared, expires = s.pass(ctx, seen, began), seen, began.Add(audit)
			s.report(ctx, last)
		}
		for _, workload := range last.replaced {
			if _, already := awaited.LoadOrStore(workload, true); !already {
				waits.Go(func() {
					err := s.config.Target.WaitGone(ctx, []api.Ref{workload}, nil)
					awaited.Delete(workload)
					if err == nil {
						poke()
					}
				})
			}
		}
		pause := s.rescan
		switch {
		case last.failed:
			pause, retry = min(retry, pause), min(2*retry, pause)
		case s.config.Dir == "":
			return
		default:
			retry = firstRetry
		}
		if !last.due.IsZero() {
			pause = min(pause, time.Until(last.due))
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		case <-wake:
			sleep(ctx, quiet)
		}
	}
}

// Once brings the store up to date, for a command that runs without `serve`. It
// waits out the grace period if there is something to release.
func (s *Source) Once(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, onceLimit)
	defer cancel()
	r := &reader{dir: s.config.Dir}
	defer r.close()
	for ctx.Err() == nil {
		began := time.Now()
		o := s.pass(ctx, r.read(ctx), began)
		s.report(ctx, o)
		if o.due.IsZero() {
			return
		}
		sleep(ctx, time.Until(o.due))
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// refused tells a fault in a file from one in the store.
func refused(err error) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Code != api.CodeUnavailable
}
