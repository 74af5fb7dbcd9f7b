package mounts

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// gated returns a function whose runs are numbered, and each wait to be released.
func gated() (s *shared[int32], release chan struct{}) {
	var runs atomic.Int32
	release = make(chan struct{})
	return &shared[int32]{maxWait: time.Second, run: func() (int32, error) {
		n := runs.Add(1)
		<-release
		return n, nil
	}}, release
}

func TestCallersShareOnlyARunThatBeganAfterThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, release := gated()
		got := make([]int32, 4)
		for i := range got {
			go func() { got[i], _ = s.get(t.Context()) }()
			synctest.Wait()
		}
		close(release)
		synctest.Wait()
		if [4]int32(got) != [4]int32{1, 2, 2, 2} {
			t.Errorf("the callers got runs %v", got)
		}
	})
}

func TestAStuckRunHoldsUpNeitherItsCallerNorTheNextRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := make(chan struct{})
		defer close(stuck)
		var begun atomic.Bool
		s := shared[bool]{maxWait: time.Second, run: func() (bool, error) {
			if !begun.Swap(true) {
				<-stuck
			}
			return true, nil
		}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := s.get(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("first caller: %v", err)
		}
		if ok, err := s.get(t.Context()); !ok {
			t.Errorf("second caller: %v", err)
		}
	})
}

func TestAStuckProcessIsGivenUpAndNotAskedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervisor{headStart: time.Millisecond, limit: time.Second}
		hung := make(chan struct{})
		run := func(wantUses int, wantErr error) {
			t.Helper()
			var missing gaps
			uses := s.run([]int{1, 2}, func(pid int, found func(Use)) error {
				found(Use{})
				if pid == 1 {
					<-hung
				}
				return nil
			}, &missing)
			if len(uses) != wantUses || !errors.Is(missing.err(), wantErr) {
				t.Errorf("%d uses and %v, want %d and %v", len(uses), missing.err(), wantUses, wantErr)
			}
		}
		run(2, errStuck)
		run(1, errStuck)
		close(hung)
		synctest.Wait()
		run(2, nil)
	})
}
