package helper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/worker"
)

// pulse is how often a helper is checked for life while a call is slow.
const pulse = 500 * time.Millisecond

var errDied = errors.New("the helper process died; the next call starts another")

// process is one run of the helper, as its parent sees it.
type process struct {
	child  *worker.Process
	outbox chan request
	life   context.Context
	end    context.CancelCauseFunc

	mu       sync.Mutex
	lastID   uint64
	calls    map[uint64]*flight
	byVolume map[string]*flight
}

// flight is a call that the helper has not answered. It outlives its caller.
type flight struct {
	id        uint64
	method    string
	volume    string
	reply     reply
	answered  chan struct{}
	abandoned chan struct{}
}

func start(root string) (*process, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	child, err := kind.Start(root)
	if err != nil {
		return nil, err
	}
	p := &process{
		child: child, outbox: make(chan request),
		calls: map[uint64]*flight{}, byVolume: map[string]*flight{},
	}
	p.life, p.end = context.WithCancelCause(context.Background())
	go p.send()
	go p.receive()
	return p, nil
}

func (p *process) stop(cause error) {
	_ = p.child.Signal(unix.SIGKILL) // before anyone can start its successor
	p.end(cause)
	p.child.Close()
}

// send does the writing for callers, who must not block on a full socket.
func (p *process) send() {
	encoder := json.NewEncoder(p.child.Conn)
	for {
		select {
		case message := <-p.outbox:
			if encoder.Encode(message) != nil {
				p.stop(errDied)
			}
		case <-p.life.Done():
			return
		}
	}
}

func (p *process) receive() {
	decoder := json.NewDecoder(p.child.Conn)
	for {
		var message reply
		if decoder.Decode(&message) != nil {
			p.stop(errDied)
			return
		}
		p.land(message)
	}
}

func (p *process) land(message reply) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f := p.calls[message.ID]; f != nil {
		delete(p.calls, f.id)
		delete(p.byVolume, f.volume)
		f.reply = message
		close(f.answered)
	}
}

// admit waits for the volume's earlier call, unless that was abandoned: it may
// never end, and nothing may undo what it has yet to do.
func (p *process) admit(ctx context.Context, volume, method string) (*flight, error) {
	for ctx.Err() == nil {
		p.mu.Lock()
		earlier := p.byVolume[volume]
		if earlier == nil {
			p.lastID++
			f := &flight{id: p.lastID, method: method, volume: volume, answered: make(chan struct{}), abandoned: make(chan struct{})}
			p.calls[f.id] = f
			if volume != "" {
				p.byVolume[volume] = f
			}
			p.mu.Unlock()
			return f, nil
		}
		p.mu.Unlock()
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

func (p *process) call(ctx context.Context, volume string, message request) (json.RawMessage, error) {
	f, err := p.admit(ctx, volume, message.Method)
	if err != nil {
		return nil, err
	}
	message.ID = f.id
	if deadline, ok := ctx.Deadline(); ok {
		message.Timeout = max(time.Until(deadline), 1)
	}
	slow := time.NewTicker(pulse)
	defer slow.Stop()
	for outbox := p.outbox; ; {
		select {
		case outbox <- message:
			outbox = nil
		case <-f.answered:
			if f.reply.Error != nil {
				return f.reply.Body, f.reply.Error
			}
			return f.reply.Body, nil
		case <-slow.C:
			p.checkLife()
		case <-p.life.Done():
			return nil, context.Cause(p.life)
		case <-ctx.Done():
			if outbox != nil {
				p.land(reply{ID: f.id}) // it was never sent
			} else {
				close(f.abandoned)
				go p.cancel(f.id)
			}
			return nil, fmt.Errorf("%s did not finish: %w", f.method, ctx.Err())
		}
	}
}

func (p *process) cancel(id uint64) {
	p.checkLife()
	select {
	case p.outbox <- request{ID: id}:
	case <-p.life.Done():
	}
}

// checkLife notices a helper that was killed while a thread of it was stuck.
// That thread keeps the socket open, and the process from being reaped.
func (p *process) checkLife() {
	if p.child.Dead() {
		p.stop(errDied)
	}
}
