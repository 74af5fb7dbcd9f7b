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

	"github.com/belay-storage/belay/internal/linux/worker"
)

// lifeCheckInterval is how often a helper is checked for life while a call is slow.
const lifeCheckInterval = 500 * time.Millisecond

var errDied = errors.New("the helper process died; the next call starts another")

// process is one run of the helper, as its parent sees it.
type process struct {
	child  *worker.Process
	outbox chan request
	life   context.Context
	end    context.CancelCauseFunc

	mu       sync.Mutex
	lastID   uint64
	calls    map[uint64]*turn
	byVolume map[string]*turn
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
		calls: map[uint64]*turn{}, byVolume: map[string]*turn{},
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
			if err := encoder.Encode(message); err != nil {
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
		if err := decoder.Decode(&message); err != nil {
			p.stop(errDied)
			return
		}
		p.endTurn(message)
	}
}

// call sends a request once it is the volume's turn, and waits for the reply.
func (p *process) call(ctx context.Context, volume string, message request) (json.RawMessage, error) {
	t, err := p.takeTurn(ctx, volume, message.Method)
	if err != nil {
		return nil, err
	}
	message.ID = t.id
	if deadline, ok := ctx.Deadline(); ok {
		message.Timeout = max(time.Until(deadline), 1)
	}
	slow := time.NewTicker(lifeCheckInterval)
	defer slow.Stop()
	for outbox := p.outbox; ; {
		select {
		case outbox <- message:
			outbox = nil
		case <-t.answered:
			if t.reply.Error != nil {
				return t.reply.Body, t.reply.Error
			}
			return t.reply.Body, nil
		case <-slow.C:
			p.checkLife()
		case <-p.life.Done():
			return nil, context.Cause(p.life)
		case <-ctx.Done():
			if outbox != nil {
				p.endTurn(reply{ID: t.id}) // it was never sent
			} else {
				close(t.abandoned)
				go p.cancel(t.id)
			}
			return nil, fmt.Errorf("%s did not finish: %w", t.method, ctx.Err())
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

// checkLife notices a helper that was killed while a thread of it was stuck. That
// thread keeps the socket open, so receive does not notice.
func (p *process) checkLife() {
	if p.child.Dead() {
		p.stop(errDied)
	}
}
