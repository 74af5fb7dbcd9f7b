package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/store"
)

var errFailed = errors.New("failed")

// rig is an engine whose planner offers each key's tasks until they succeed.
type rig struct {
	*testing.T
	engine *Engine
	queue  *Queue
	now    time.Time
	tasks  map[string][]Task
	plans  int
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, now: time.Unix(1e9, 0), tasks: map[string][]Task{}}
	r.engine = New(1, r.now)
	r.queue = r.engine.Queue(func(key string) []Task {
		r.plans++
		return r.tasks[key]
	})
	return r
}

func (r *rig) offer(key string, tasks ...Task) {
	for _, task := range tasks {
		task.Run = func(context.Context) error { return nil }
		task.Done = func(err error) {
			if err == nil {
				r.tasks[key] = slices.DeleteFunc(r.tasks[key], func(t Task) bool { return t.Step == task.Step })
			}
		}
		r.tasks[key] = append(r.tasks[key], task)
	}
	r.queue.Mark(key)
}

// starts polls, and wants exactly these calls, each written as its key and step.
func (r *rig) starts(want ...string) []*Call {
	r.Helper()
	calls := r.engine.Poll(r.now)
	var got []string
	for _, call := range calls {
		got = append(got, call.Name()+call.Step)
	}
	if !slices.Equal(got, want) {
		r.Fatalf("started %q, want %q", got, want)
	}
	return calls
}

func (r *rig) finish(call *Call, err error) { r.engine.Finish(call, err, r.now) }

// retry fails key a's call, and returns the next and how long that waited.
func (r *rig) retry(call *Call, err error) (*Call, time.Duration) {
	r.Helper()
	r.finish(call, err)
	r.starts()
	wake, ok := r.engine.Wake()
	if !ok {
		r.Fatal("no timer is set")
	}
	delay := wake.Sub(r.now)
	r.now = wake.Add(-1)
	r.starts()
	r.now = wake
	return r.starts("a")[0], delay
}

func (r *rig) wantDelay(got, limit time.Duration) {
	r.Helper()
	if got > limit || got < limit*3/4 {
		r.Fatalf("waited %v, want up to a quarter less than %v", got, limit)
	}
}

func TestBackoffDoublesWithinItsBounds(t *testing.T) {
	for _, c := range []struct {
		name        string
		err         error
		first, last time.Duration
	}{
		{"failed", errFailed, 100 * time.Millisecond, time.Minute},
		{"busy", &driver.Error{Code: driver.Busy}, 100 * time.Millisecond, 2 * time.Second},
		{"rejected", &driver.Error{Code: driver.Rejected}, time.Minute, time.Minute},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			r.offer("a", Task{})
			call, limit := r.starts("a")[0], c.first
			delays := make([]time.Duration, 80)
			for i := range delays {
				call, delays[i] = r.retry(call, c.err)
				r.wantDelay(delays[i], limit)
				limit = min(2*limit, c.last)
			}
			if len(slices.Compact(delays[40:])) == 1 {
				t.Error("the delays have no jitter")
			}
		})
	}
}

func TestResetEndsBackoffAndMarkDoesNot(t *testing.T) {
	r := newRig(t)
	r.offer("a", Task{})
	call := r.starts("a")[0]
	for range 5 {
		call, _ = r.retry(call, errFailed)
	}
	r.finish(call, errFailed)
	r.queue.Mark("a")
	r.starts()
	if err := r.queue.Failure("a", ""); !errors.Is(err, errFailed) {
		t.Fatalf("the failure is %v", err)
	}
	r.queue.Reset("a")
	_, delay := r.retry(r.starts("a")[0], errFailed)
	r.wantDelay(delay, 100*time.Millisecond)
}

func TestUnimplementedCallWaitsForReset(t *testing.T) {
	r := newRig(t)
	r.offer("a", Task{})
	r.finish(r.starts("a")[0], &driver.Error{Code: driver.Unimplemented})
	r.now = r.now.Add(24 * time.Hour)
	r.starts()
	r.queue.Reset("a")
	r.starts("a")
}

func TestLostSwapIsRetriedOnNewsAndIsNoFailure(t *testing.T) {
	r := newRig(t)
	r.offer("a", Task{})
	r.finish(r.starts("a")[0], store.ErrConflict)
	r.starts()
	if err := r.queue.Failure("a", ""); err != nil {
		t.Fatalf("it is reported as %v", err)
	}
	r.queue.Mark("a")
	call := r.starts("a")[0]
	r.queue.Mark("a") // this time the news comes first
	r.starts()
	r.finish(call, store.ErrConflict)
	r.starts("a")
}

func TestStepThatBacksOffDelaysNoOther(t *testing.T) {
	r := newRig(t)
	r.offer("a", Task{Step: "1"}, Task{Step: "2"})
	r.finish(r.starts("a1")[0], errFailed)
	r.starts("a2")
}

func TestKeyHasOneTaskInFlight(t *testing.T) {
	r := newRig(t)
	r.offer("a", Task{Step: "1", Lane: "x"}, Task{Step: "2", Lane: "y"})
	call := r.starts("a1")[0]
	r.queue.Reset("a")
	r.now = r.now.Add(time.Hour)
	r.starts()
	if !r.queue.Running("a") {
		t.Fatal("the key is not running")
	}
	r.finish(call, nil)
	r.starts("a2")
}

func TestTaskThatIsNotReadyKeepsItsFailure(t *testing.T) {
	r := newRig(t)
	r.offer("a", Task{})
	r.finish(r.starts("a")[0], errFailed)
	r.tasks["a"][0].Run = nil
	r.now = r.now.Add(time.Hour)
	r.starts()
	if r.queue.Failure("a", "") == nil {
		t.Fatal("the failure is forgotten")
	}
}

func (r *rig) fillLane(lane string) []*Call {
	var keys []string
	for i := range laneLimit {
		keys = append(keys, fmt.Sprint(lane, i))
		r.offer(keys[i], Task{Lane: lane})
	}
	return r.starts(keys...)
}

func TestFullLaneAdmitsInOrderAndDelaysNoOther(t *testing.T) {
	r := newRig(t)
	calls := r.fillLane("x")
	r.offer("first", Task{Lane: "x"})
	r.offer("other", Task{Lane: "y"})
	r.starts("other")
	r.offer("newcomer", Task{Lane: "x"})
	r.finish(calls[0], nil)
	r.starts("first")
	r.finish(calls[1], nil)
	r.starts("newcomer")
}

func TestStalledCallsLeaveTheirLaneOnce(t *testing.T) {
	r := newRig(t)
	stalled := r.fillLane("x")
	r.offer("waiting", Task{Lane: "x"})
	r.starts()
	if r.engine.Settled() {
		t.Fatal("settled with fresh calls in flight")
	}
	r.now, _ = r.engine.Wake()
	r.finish(r.starts("waiting")[0], nil)
	if r.starts(); !r.engine.Settled() {
		t.Fatal("not settled, though every call has stalled")
	}
	for _, call := range stalled {
		r.finish(call, nil)
	}
	r.fillLane("x")
	r.offer("extra", Task{Lane: "x"})
	r.starts()
}

func TestLockIsHeldAcrossKeysEvenByStalledCall(t *testing.T) {
	r := newRig(t)
	r.offer("a", Task{Lane: "x", Locks: []string{"1", "1"}})
	r.offer("b", Task{Locks: []string{"2"}})
	r.offer("both", Task{Locks: []string{"1", "2"}})
	calls := r.starts("a", "b")
	r.now = r.now.Add(time.Hour)
	r.starts()
	r.finish(calls[0], nil)
	r.starts()
	r.finish(calls[1], errFailed)
	r.starts("both")
}

func TestWaiterThatWantsNothingPassesTheLockOn(t *testing.T) {
	r := newRig(t)
	for _, key := range []string{"a", "b", "c"} {
		r.offer(key, Task{Locks: []string{"1"}})
	}
	call := r.starts("a")[0]
	delete(r.tasks, "b")
	r.finish(call, nil)
	r.finish(r.starts("c")[0], nil)
	r.starts()
	if len(r.queue.units)+len(r.engine.gates) > 0 {
		t.Fatalf("an idle engine keeps %v and %v", r.queue.units, r.engine.gates)
	}
}

func TestMarksCoalesceAndEarliestTimerWins(t *testing.T) {
	r := newRig(t)
	for _, after := range []time.Duration{time.Hour, time.Second, time.Minute} {
		r.queue.Mark("a")
		r.queue.MarkAt("a", r.now.Add(after))
	}
	r.starts()
	wake, _ := r.engine.Wake()
	if r.plans != 1 || wake.Sub(r.now) != time.Second {
		t.Fatalf("%d plans, and the next after %v", r.plans, wake.Sub(r.now))
	}
	r.now = wake
	if r.starts(); r.plans != 2 {
		t.Fatalf("%d plans after the timer", r.plans)
	}
}

func TestSuspendHoldsBackOnlyTasksWithLane(t *testing.T) {
	r := newRig(t)
	r.engine.Suspend()
	r.offer("call", Task{Lane: "x"})
	r.offer("write", Task{})
	r.starts("write")
	r.engine.Resume()
	r.starts("call")
}
