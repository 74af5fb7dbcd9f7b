package daemon

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// clusterNotes are this process's notes, and those that others have published.
// A note that cannot be read is one that does not exist.
type clusterNotes struct {
	*member
	own apiserver.Notes
}

func (n clusterNotes) reachable() bool { return n.gate.reasons(n.ctx).reads == nil }

func (n clusterNotes) Get(key string) (model.Note, bool) {
	at := model.Parse(key)
	mine := at.Kind == model.KindAssignment && at.Node == n.identity.Node || at.Kind != model.KindAssignment && n.leading.Load()
	if mine || !n.reachable() {
		return n.own.Get(key)
	}
	if note, _, _ := store.Read[model.Note](n.ctx, n.client.Notes(), key); note != nil {
		return *note, true
	}
	return model.Note{}, false
}

func (n clusterNotes) List(prefix string) map[string]model.Note {
	notes := map[string]model.Note{}
	if n.reachable() {
		entries, _, _ := n.client.Notes().List(n.ctx, prefix)
		for _, entry := range entries {
			at := model.Parse(entry.Key)
			if note, _ := store.Decode[model.Note](entry); note != nil && (at.Kind != model.KindAssignment || at.Node != n.identity.Node) {
				notes[entry.Key] = *note
			}
		}
	}
	maps.Copy(notes, n.own.List(prefix))
	return notes
}

func (m *member) Present(ctx context.Context) (map[string]bool, error) {
	if err := m.gate.reasons(ctx).reads; err != nil {
		return nil, err
	}
	return m.client.Present(ctx)
}

func (m *member) Leader(ctx context.Context) (string, error) {
	if err := m.gate.reasons(ctx).reads; err != nil {
		return "", err
	}
	return m.client.Leader(ctx)
}

// attention counts the requests that wait on other nodes. Only while there are
// any does a node watch more than its own prefix.
type attention struct {
	mu      sync.Mutex
	waiting int
	stop    context.CancelFunc
}

// watchOthers has other nodes' changes wake requests, until done is called.
func (m *member) watchOthers() (done func()) {
	m.need.Do(func() { close(m.needed) })
	a := &m.attention
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waiting++; a.waiting == 1 {
		var ctx context.Context
		ctx, a.stop = context.WithCancel(m.ctx)
		for _, s := range []store.Store{m.client.Store(), m.client.Notes()} {
			go m.retry(ctx, func() error { return s.Watch(ctx, store.Watch{ChangesOnly: true}, m.announce) })
		}
		go m.retry(ctx, func() error {
			return m.client.WatchPresence(ctx, func(node string, present bool) {
				if m.service.Changed(model.NodeKey(node)); !present {
					m.service.Changed("")
				}
			})
		})
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.waiting--; a.waiting == 0 {
			a.stop()
		}
	}
}

// retry keeps a watch going. When one ends, the requests look for themselves.
func (m *member) retry(ctx context.Context, watch func() error) {
	for watch() != nil && ctx.Err() == nil {
		m.service.Changed("")
		select {
		case <-ctx.Done():
		case <-time.After(lastReconnect):
		}
	}
}
