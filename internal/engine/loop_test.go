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
