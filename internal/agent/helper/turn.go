package helper

import (
	"context"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
)

// turn is a call that the helper has not answered. It lasts until the answer
// comes, even if its caller has given up.
type turn struct {
	id     uint64
	method string
	volume string
	reply  reply
	// answered is closed once reply is set, and abandoned if the caller gives up first.
	answered, abandoned chan struct{}
}

// takeTurn waits for the volume's earlier call to end. If that call was abandoned
// it may never end, so the error is Busy. A later call must not overtake it: an
// unmount could report success just before the abandoned mount took effect.
func (p *process) takeTurn(ctx context.Context, volume, method string) (*turn, error) {
	for ctx.Err() == nil {
		taken, earlier := p.tryTurn(volume, method)
		if taken != nil {
			return taken, nil
		}
		select {
		case <-earlier.answered:
		case <-ctx.Done():
		case <-p.life.Done():
			return nil, context.Cause(p.life)
		case <-earlier.abandoned:
			p.checkLife()
			return nil, base.Errorf(driver.Busy,
				"an earlier %s of this volume is still running in process %d: its filesystem or server may be hung",
				earlier.method, p.child.Pid)
		}
	}
	return nil, ctx.Err()
}

// tryTurn returns either a new turn, or the one that is in its way.
func (p *process) tryTurn(volume, method string) (taken, earlier *turn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if earlier := p.byVolume[volume]; earlier != nil {
		return nil, earlier
	}
	p.lastID++
	taken = &turn{id: p.lastID, method: method, volume: volume, answered: make(chan struct{}), abandoned: make(chan struct{})}
	p.calls[taken.id] = taken
	if volume != "" {
		p.byVolume[volume] = taken
	}
	return taken, nil
}

// endTurn hands a reply to its caller, and lets the volume's next call begin.
func (p *process) endTurn(message reply) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t := p.calls[message.ID]; t != nil {
		delete(p.calls, t.id)
		delete(p.byVolume, t.volume)
		t.reply = message
		close(t.answered)
	}
}
