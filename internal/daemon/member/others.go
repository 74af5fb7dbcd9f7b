package member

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
	*Member
	own apiserver.Notes
}

func (n clusterNotes) reachable() bool { return n.guard.await(n.Ctx).reads == nil }

func (n clusterNotes) Get(key string) (model.Note, bool) {
	at := model.Parse(key)
	mine := at.Kind == model.KindAssignment && at.Node == n.Identity.Node || at.Kind != model.KindAssignment && n.leading.Load()
	if mine || !n.reachable() {
		return n.own.Get(key)
	}
	if note, _, _ := store.Read[model.Note](n.Ctx, n.client.Notes(), key); note != nil {
		return *note, true
	}
	return model.Note{}, false
}

func (n clusterNotes) List(prefix string) map[string]model.Note {
	notes := map[string]model.Note{}
	if n.reachable() {
		entries, _, _ := n.client.Notes().List(n.Ctx, prefix)
		for _, entry := range entries {
			at := model.Parse(entry.Key)
			if note, _ := store.Decode[model.Note](entry); note != nil && (at.Kind != model.KindAssignment || at.Node != n.Identity.Node) {
				notes[entry.Key] = *note
			}
		}
	}
	maps.Copy(notes, n.own.List(prefix))
	return notes
}

// Present implements apiserver.Cluster.
func (m *Member) Present(ctx context.Context) (map[string]bool, error) {
	if err := m.guard.await(ctx).reads; err != nil {
		return nil, err
	}
	return m.client.Present(ctx)
}

// Leader implements apiserver.Cluster.
func (m *Member) Leader(ctx context.Context) (string, error) {
	if err := m.guard.await(ctx).reads; err != nil {
		return "", err
	}
	return m.client.Leader(ctx)
}

// waiters counts the requests that wait on other nodes. Only while there are
// any does a node watch more than its own prefix.
type waiters struct {
	mu      sync.Mutex
	waiting int
	stop    context.CancelFunc
}

// watchOthers has other nodes' changes wake requests, until done is called.
func (m *Member) watchOthers() (done func()) {
	m.need.Do(func() { close(m.needed) })
	a := &m.waiters
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiting++
	if a.waiting == 1 {
		var ctx context.Context
		ctx, a.stop = context.WithCancel(m.Ctx)
		for _, s := range []store.Store{m.client.Store(), m.client.Notes()} {
			go m.retry(ctx, func() error { return s.Watch(ctx, store.Watch{ChangesOnly: true}, m.Wake) })
		}
		go m.retry(ctx, func() error {
			return m.client.WatchPresence(ctx, func(node string, present bool) {
				m.Service.Changed(model.NodeKey(node))
				if !present {
					m.Service.Changed("")
				}
			})
		})
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.waiting--
		if a.waiting == 0 {
			a.stop()
		}
	}
}

// retry keeps a watch going. When one ends, the requests look for themselves.
func (m *Member) retry(ctx context.Context, watch func() error) {
	for watch() != nil && ctx.Err() == nil {
		m.Service.Changed("")
		select {
		case <-ctx.Done():
		case <-time.After(lastReconnect):
		}
	}
}
