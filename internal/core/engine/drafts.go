package engine

import (
	"context"
	"time"
)

// Drafts is a store that takes commits faster than it syncs them. The planners
// run ahead through those, and no call changes anything until they are durable.
type Drafts interface {
	// Deliver tells the planners of the commits since it was last called.
	Deliver()
	// Draft returns a context in which a commit does not block, if it can.
	Draft(context.Context) (context.Context, bool)
	// Barrier returns what makes the commits so far durable, or nil if they are.
	Barrier() func(context.Context) error
}

// draftLimit bounds the commits of one round, and with them its length.
const draftLimit = 512

// Round is the work that one poll leaves to be done beside the engine.
type Round struct {
	// Calls are each made with Run.
	Calls []*Call
	// Sync is set if the round made commits, and has no call that would sync them.
	Sync func(context.Context) error

	barrier func(context.Context) error
}

// PollAhead is Poll over a store with drafts. It makes the commits that need not
// block, and those that follow from them, and returns the other calls.
func (e *Engine) PollAhead(ctx context.Context, drafts Drafts, now time.Time) Round {
	var round Round
	e.now = now
	drafted := 0
	for before := -1; drafted > before; {
		before = drafted
		drafts.Deliver()
		for _, call := range e.Poll(now) {
			draft, ok := ctx, call.Commits && drafted < draftLimit
			if ok {
				draft, ok = drafts.Draft(ctx)
			}
			if ok {
				drafted++
				e.Finish(call, call.Run(draft), now)
			} else {
				round.Calls = append(round.Calls, call)
			}
		}
	}
	round.barrier = drafts.Barrier()
	if drafted > 0 && len(round.Calls) == 0 {
		round.Sync = round.barrier
	}
	return round
}

// Run makes one of the round's calls. A call that changes anything outside the
// store first waits until the commits that it was planned on are durable.
func (r Round) Run(ctx context.Context, call *Call) error {
	if r.barrier != nil && !call.Commits && !call.Looks {
		if err := r.barrier(ctx); err != nil {
			return err
		}
	}
	return call.Run(ctx)
}
