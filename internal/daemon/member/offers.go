package member

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// offersPrefix is above each node's note of the controller services that it has.
const offersPrefix = "controllers/"

// offer tells the other nodes which drivers' controller services this one has.
// It runs in the loop.
func (m *Member) offer() {
	var note model.Note
	for _, name := range m.offered() {
		note.UsedBy = append(note.UsedBy, api.Ref{Kind: api.KindDriver, Name: name})
	}
	m.Board.Set(offersPrefix+m.Identity.Node, note, time.Now())
	m.reconsider()
}

func (m *Member) offered() []string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(m.Connected)) {
		_, builtIn := builtin.Lookup(name)
		if info := m.Connected[name].Info; !builtIn && (info.Provisions || info.Attaches) {
			names = append(names, name)
		}
	}
	return names
}

// eligible reports whether this node may lead. It may not while another node runs
// the same CSI controllers, and others too.
func (m *Member) eligible() bool {
	own := m.offered()
	for _, theirs := range m.offers {
		if len(theirs) > len(own) && !slices.ContainsFunc(own, func(name string) bool { return !slices.Contains(theirs, name) }) {
			return false
		}
	}
	return m.offers != nil
}

// reconsider ends this node's leadership or campaign if it is no longer eligible.
func (m *Member) reconsider() {
	if m.stepDown != nil && !m.eligible() {
		m.stepDown()
	}
}

func (m *Member) watchOffers(ctx context.Context) error {
	defer m.Loop.Do(func() { m.offers = nil })
	return m.client.Notes().Watch(ctx, store.Watch{Prefix: offersPrefix}, func(batch store.Batch) {
		m.Loop.Do(func() {
			if batch.Reset {
				m.offers = map[string][]string{}
			}
			for _, entry := range batch.Entries {
				delete(m.offers, entry.Key)
				if note, _ := store.Decode[model.Note](entry); note != nil && entry.Key != offersPrefix+m.Identity.Node {
					for _, ref := range note.UsedBy {
						m.offers[entry.Key] = append(m.offers[entry.Key], ref.Name)
					}
				}
			}
			m.reconsider()
		})
	})
}
