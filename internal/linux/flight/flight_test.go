package flight

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestStuckQuestionIsAskedOnceAndWaitedForOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group Group[string, int64]
		var runs atomic.Int64
		release := make(chan struct{})
		work := func() (int64, error) {
			<-release
			return runs.Add(1), nil
		}
		began := time.Now()
		for range 5 {
			if _, err := group.Ask(t.Context(), "stuck", time.Second, work); !errors.Is(err, ErrNoAnswer) {
				t.Fatal(err)
			}
		}
		if got, err := group.Ask(t.Context(), "other", time.Second, func() (int64, error) { return 7, nil }); got != 7 {
			t.Errorf("another key gave %d, %v", got, err)
		}
		if waited := time.Since(began); waited != time.Second {
			t.Errorf("the callers waited %s in all", waited)
		}
		close(release)
		synctest.Wait()
		if got, err := group.Ask(t.Context(), "stuck", time.Second, work); got != 2 {
			t.Errorf("the question after the stuck one was run %d: %v", got, err)
		}
	})
}
