package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/core/store"
)

// A batch keeps well within etcd's default limits of 128 operations, which a
// nested transaction shares with its parent, and 1.5 MiB.
const (
	batchNotes = 100
	batchBytes = 512 << 10
)

// Notes returns what all nodes have published, as status.Note in JSON, to read and watch.
func (c *Client) Notes() store.Store { return c.keys(notesPrefix) }

// Publisher mirrors a board in etcd.
type Publisher struct {
	presence *Presence
	board    *status.Board
	keep     func(key string, note model.Note) bool
	wake     chan struct{}
	// limit is the most notes in a batch. It shrinks to fit an etcd with low limits.
	limit int

	mu    sync.Mutex
	queue []string
	dirty map[string]bool
}

// Publish mirrors the notes that keep accepts, or all if it is nil, under this
// presence's lease. When ctx ends it takes them away again.
func (p *Presence) Publish(ctx context.Context, board *status.Board, keep func(key string, note model.Note) bool) *Publisher {
	pub := &Publisher{presence: p, board: board, keep: keep, wake: make(chan struct{}, 1), limit: batchNotes, dirty: map[string]bool{}}
	go pub.run(ctx)
	return pub
}

// Changed says that the board's note under a key was set or removed. It never blocks.
func (p *Publisher) Changed(key string) {
	p.mu.Lock()
	if !p.dirty[key] {
		p.dirty[key], p.queue = true, append(p.queue, key)
	}
	p.mu.Unlock()
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *Publisher) take() (key string, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		return "", false
	}
	key, p.queue = p.queue[0], p.queue[1:]
	delete(p.dirty, key)
	return key, true
}

func (p *Publisher) run(ctx context.Context) {
	ctx, stop := within(ctx, p.presence.ctx)
	defer stop(nil)
	for key := range p.board.List("") {
		p.Changed(key)
	}
	for ctx.Err() == nil {
		select {
		case <-p.wake:
			p.drain(ctx, p.encode)
		case <-ctx.Done():
		}
	}
	// A node outlives its leadership, and the notes that it made as controller must not.
	p.presence.notesMu.Lock()
	for key, author := range p.presence.authors {
		if author == p {
			p.Changed(key)
		}
	}
	p.presence.notesMu.Unlock()
	p.drain(p.presence.ctx, func(string) []byte { return nil })
}

// encode returns nil for a note that is not to be published.
func (p *Publisher) encode(key string) []byte {
	note, ok := p.board.Get(key)
	if !ok || p.keep != nil && !p.keep(key, note) {
		return nil
	}
	value, err := json.Marshal(note)
	if err != nil || len(value) > batchBytes {
		return nil
	}
	return value
}

func (p *Publisher) drain(ctx context.Context, value func(key string) []byte) {
	for ctx.Err() == nil {
		keys, err := p.flush(value)
		switch {
		case len(keys) == 0:
			return
		case err == nil, errors.Is(err, errTooBig) && len(keys) == 1:
			continue
		case errors.Is(err, errTooBig):
			p.limit = len(keys) / 2
		default:
			pause(ctx)
		}
		for _, key := range keys {
			p.Changed(key)
		}
	}
}

// flush writes one batch, and returns its keys. Only the presence's end cuts it
// short, since an abandoned write could land after the one that undoes it.
func (p *Publisher) flush(value func(key string) []byte) ([]string, error) {
	presence := p.presence
	presence.notesMu.Lock()
	defer presence.notesMu.Unlock()
	var keys []string
	notes := map[string][]byte{}
	for size := 0; len(keys) < p.limit && size < batchBytes; {
		key, ok := p.take()
		if !ok {
			break
		}
		note := value(key)
		if note == nil && presence.authors[key] != p {
			continue
		}
		if _, again := notes[key]; !again {
			keys = append(keys, key)
		}
		notes[key], presence.authors[key] = note, p
		size += len(key) + len(note)
	}
	if len(keys) == 0 {
		return nil, nil
	}
	txn := &pb.TxnRequest{}
	for _, key := range keys {
		txn.Success = append(txn.Success, presence.noteOp(key, notes[key]))
	}
	if _, err := presence.client.write(presence.ctx, txn); err != nil {
		return keys, err
	}
	for key, note := range notes {
		if note == nil {
			delete(presence.authors, key)
		}
	}
	return keys, nil
}

// noteOp writes a note, or deletes it unless another node has written it since.
func (p *Presence) noteOp(key string, note []byte) *pb.RequestOp {
	key = p.client.prefix + notesPrefix + key
	if note != nil {
		return putOp(key, note, p.lease)
	}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(key), Target: pb.Compare_LEASE, TargetUnion: &pb.Compare_Lease{Lease: p.lease}}},
		Success: []*pb.RequestOp{deleteOp(key, "")},
	}}}
}
