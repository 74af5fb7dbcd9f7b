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
	round := l.poll()
	for _, call := range round.Calls {
		if !l.rehearsing {
			l.calls.Go(func() { l.run(round, call) })
		}
	}
	if round.Sync != nil {
		l.calls.Go(func() { _ = round.Sync(l.ctx) }) // whoever next needs these commits tries again
	}
	if wake, ok := l.engine.Wake(); ok {
		l.timer.Reset(time.Until(wake))
	}
	l.polled.Broadcast()
}

func (l *Loop) poll() Round {
	switch {
	case l.drafts == nil:
		return Round{Calls: l.engine.Poll(l.engine.now)}
	case l.rehearsing:
		l.drafts.Deliver()
		return Round{Calls: l.engine.Poll(l.engine.now)}
	default:
		return l.engine.PollAhead(l.ctx, l.drafts, l.engine.now)
	}
}

func (l *Loop) run(round Round, call *Call) {
	ctx, cancel := context.WithTimeout(l.ctx, CallDeadline)
	defer cancel()
	err := round.Run(ctx, call)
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
