package engine

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// CallDeadline bounds every task. A task that meets it has an unknown outcome.
const CallDeadline = 2 * time.Minute

// Loop runs an Engine in real time, with a goroutine for each call. The engine
// and its planners may be touched only inside Do.
type Loop struct {
	engine *Engine
	ctx    context.Context
	cancel context.CancelFunc
	calls  sync.WaitGroup

	// asking has room for one Turn, so that those of a stuck loop do not pile up.
	asking chan struct{}

	mu                  sync.Mutex
	polled              *sync.Cond
	timer               *time.Timer
	started, rehearsing bool
	drafts              Drafts
}

// Drafts is a store that takes commits faster than it syncs them. The loop lets
// its planners run ahead through those, and makes no call until they are durable.
type Drafts interface {
	// Deliver tells the planners of the commits since it was last called.
	Deliver()
	// Draft returns a context in which a commit does not block, if it can.
	Draft(context.Context) (context.Context, bool)
	// Barrier returns what makes the commits so far durable, or nil if they are.
	Barrier() func(context.Context) error
}

// draftLimit bounds the commits of one turn, and with them its length.
const draftLimit = 512

// NewLoop returns a loop that plans nothing until Start.
func NewLoop() *Loop {
	l := &Loop{engine: New(rand.Uint64(), time.Now()), asking: make(chan struct{}, 1)}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.polled = sync.NewCond(&l.mu)
	l.timer = time.AfterFunc(time.Hour, func() { l.Do(func() {}) })
	return l
}

// Engine returns the engine, for planners to add their queues to.
func (l *Loop) Engine() *Engine { return l.engine }

// RunAhead gives the loop its planners' store. Call it inside Do.
func (l *Loop) RunAhead(drafts Drafts) { l.drafts = drafts }

// Start begins to plan and to make calls.
func (l *Loop) Start() { l.Do(func() { l.started = true }) }

// Rehearse begins to plan, for the sake of what the planners say, and makes no call.
func (l *Loop) Rehearse() { l.Do(func() { l.started, l.rehearsing = true, true }) }

// Do runs fn, which must not block, and then starts whatever has become due.
func (l *Loop) Do(fn func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.engine.now = time.Now()
	fn()
	if !l.started || l.ctx.Err() != nil {
		return
	}
	calls, barrier := l.poll()
	for _, call := range calls {
		if !l.rehearsing {
			l.calls.Go(func() { l.run(call, barrier) })
		}
	}
	if wake, ok := l.engine.Wake(); ok {
		l.timer.Reset(time.Until(wake))
	}
	l.polled.Broadcast()
}

// poll makes the commits that need not block, and those that follow from them.
// It returns the other calls, and what must succeed before any is made.
func (l *Loop) poll() (calls []*Call, barrier func(context.Context) error) {
	if l.drafts == nil {
		return l.engine.Poll(l.engine.now), nil
	}
	drafted := 0
	for before := -1; drafted > before; {
		before = drafted
		l.drafts.Deliver()
		for _, call := range l.engine.Poll(l.engine.now) {
			ctx, ok := l.ctx, call.Commits && drafted < draftLimit && !l.rehearsing
			if ok {
				ctx, ok = l.drafts.Draft(ctx)
			}
			if ok {
				drafted++
				l.engine.Finish(call, call.Run(ctx), l.engine.now)
			} else {
				calls = append(calls, call)
			}
		}
	}
	barrier = l.drafts.Barrier()
	if barrier != nil && drafted > 0 && len(calls) == 0 {
		l.calls.Go(func() { _ = barrier(l.ctx) }) // whoever next needs these commits tries again
	}
	return calls, barrier
}

func (l *Loop) run(call *Call, barrier func(context.Context) error) {
	ctx, cancel := context.WithTimeout(l.ctx, CallDeadline)
	defer cancel()
	var err error
	if barrier != nil && !call.Commits && !call.Looks {
		err = barrier(ctx)
	}
	if err == nil {
		err = call.Run(ctx)
	}
	l.Do(func() { l.engine.Finish(call, err, l.engine.now) })
}

// Turn reports whether the loop ran once more before ctx ended.
func (l *Loop) Turn(ctx context.Context) bool {
	select {
	case l.asking <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	done := make(chan struct{})
	go func() {
		l.Do(func() {})
		<-l.asking
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// Await waits until done, which is asked where the engine may be touched, says
// so or ctx ends.
func (l *Loop) Await(ctx context.Context, done func() bool) {
	defer context.AfterFunc(ctx, func() { l.Do(l.polled.Broadcast) })()
	l.mu.Lock()
	defer l.mu.Unlock()
	for ctx.Err() == nil && !done() {
		l.polled.Wait()
	}
}

// Stop starts no more calls, cancels those in flight, and takes in their outcomes.
func (l *Loop) Stop() {
	l.Do(l.cancel)
	l.timer.Stop()
	l.calls.Wait()
}
