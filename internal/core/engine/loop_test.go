package engine

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// serve offers one task until it succeeds, and collects its outcomes.
func serve(l *Loop, run func(context.Context) error) *[]error {
	outcomes := new([]error)
	l.Engine().Queue(func(string) []Task {
		if slices.Contains(*outcomes, nil) {
			return nil
		}
		return []Task{{Run: run, Done: func(err error) { *outcomes = append(*outcomes, err) }}}
	}).Mark("a")
	return outcomes
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestLoopRetriesCallThatMeetsItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, begun := NewLoop(), time.Now()
		defer l.Stop()
		outcomes := serve(l, func(ctx context.Context) error {
			if time.Since(begun) < CallDeadline {
				return hang(ctx)
			}
			return nil
		})
		l.Start()
		l.Await(t.Context(), func() bool { return len(*outcomes) == 2 })
		if !errors.Is((*outcomes)[0], context.DeadlineExceeded) || (*outcomes)[1] != nil {
			t.Fatalf("the outcomes are %v", *outcomes)
		}
	})
}

func TestStopCancelsCallsAndTakesTheirOutcomes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLoop()
		outcomes := serve(l, hang)
		l.Start()
		l.Stop()
		time.Sleep(time.Hour) // on the bubble's clock
		if len(*outcomes) != 1 || !errors.Is((*outcomes)[0], context.Canceled) {
			t.Fatalf("the outcomes are %v", *outcomes)
		}
	})
}

func TestLoopMakesNoCallUntilStartedOrWhileRehearsing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLoop()
		outcomes := serve(l, hang)
		l.Do(func() {})
		l.Rehearse()
		l.Stop()
		if len(*outcomes) > 0 {
			t.Fatalf("the outcomes are %v", *outcomes)
		}
	})
}

// ledger is a store whose commits are counted, and durable only after a barrier.
type ledger struct {
	drafted, durable, syncs int
	fail                    error
}

func (*ledger) Deliver() {}

func (*ledger) Draft(ctx context.Context) (context.Context, bool) { return ctx, true }

func (s *ledger) Barrier() func(context.Context) error {
	if s.durable == s.drafted {
		return nil
	}
	return func(context.Context) (err error) {
		err, s.fail = s.fail, nil
		if err == nil {
			s.durable, s.syncs = s.drafted, s.syncs+1
		}
		return err
	}
}

func TestNoCallIsMadeUntilTheCommitsBeforeItAreDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, store, called := NewLoop(), &ledger{fail: errors.New("the disk fails once")}, false
		defer l.Stop()
		l.Engine().Queue(func(string) []Task {
			switch {
			case store.drafted < 3:
				return []Task{{Commits: true, Run: func(context.Context) error { store.drafted++; return nil }}}
			case called:
				return nil
			default:
				return []Task{{Done: func(err error) { called = err == nil }, Run: func(context.Context) error {
					if store.durable != 3 || store.syncs != 1 {
						t.Errorf("the call finds the store as %+v", *store)
					}
					return nil
				}}}
			}
		}).Mark("a")
		l.Do(func() { l.RunAhead(store) })
		l.Start()
		l.Await(t.Context(), func() bool { return called })
	})
}

func TestDraftsThatNoCallFollowsAreSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, store := NewLoop(), new(ledger)
		defer l.Stop()
		l.Engine().Queue(func(string) []Task {
			if store.drafted > 0 {
				return nil
			}
			return []Task{{Commits: true, Run: func(context.Context) error { store.drafted++; return nil }}}
		}).Mark("a")
		l.Do(func() { l.RunAhead(store) })
		l.Start()
		if synctest.Wait(); store.durable != 1 {
			t.Errorf("the store is %+v", *store)
		}
	})
}
