package store

import (
	"maps"
	"slices"

	"github.com/belay-storage/belay/internal/core/model"
)

// Mirror orders what a planner hears of the store. It hears of each commit of
// its own twice, from the commit and from the watch, in either order; a mirror
// passes on whichever is first, and never lets a key go back in time.
type Mirror struct {
	watched   model.Revision
	revisions map[string]model.Revision
	// ahead holds the keys whose latest write or deletion the watch has not reached.
	ahead map[string]model.Revision
}

// NewMirror returns a mirror that has heard nothing.
func NewMirror() *Mirror {
	return &Mirror{revisions: map[string]model.Revision{}, ahead: map[string]model.Revision{}}
}

// Watched is the revision that the watch has reached.
func (m *Mirror) Watched() model.Revision { return m.watched }

// Revision is that of a key, and zero if it is absent.
func (m *Mirror) Revision(key string) model.Revision { return m.revisions[key] }

// Keys returns every key that exists, sorted.
func (m *Mirror) Keys() []string { return slices.Sorted(maps.Keys(m.revisions)) }

// Txn returns a transaction that makes the writes if they, and the other keys
// that the decision rested on, are still as the mirror has them.
func (m *Mirror) Txn(put map[string][]byte, read ...string) Txn {
	txn := Txn{If: make(map[string]model.Revision, len(put)+len(read)), Put: put}
	for key := range put {
		txn.If[key] = m.revisions[key]
	}
	for _, key := range read {
		txn.If[key] = m.revisions[key]
	}
	return txn
}

// Heard takes a batch from the watch, and returns the entries that are news.
func (m *Mirror) Heard(batch Batch) []Entry {
	entries := batch.Entries
	if batch.Reset {
		if batch.Revision < m.watched {
			clear(m.ahead) // the store was restored, and has none of those commits
		}
		if missing := m.missingFrom(batch); len(missing) > 0 {
			entries = append(missing, entries...)
		}
	}
	news := make([]Entry, 0, len(entries))
	for _, entry := range entries {
		if m.ahead[entry.Key] == 0 || m.ahead[entry.Key] < entry.Revision {
			news = append(news, entry)
			m.take(entry)
		}
	}
	m.watched = batch.Revision
	maps.DeleteFunc(m.ahead, func(_ string, revision model.Revision) bool { return revision <= m.watched })
	return news
}

// Wrote takes a commit of the planner's own, and returns the entries that are news.
func (m *Mirror) Wrote(txn Txn, revision model.Revision) []Entry {
	var news []Entry
	for _, key := range slices.Sorted(maps.Keys(txn.Put)) {
		if revision > m.watched && revision > m.ahead[key] {
			m.ahead[key] = revision
			news = append(news, Entry{Key: key, Value: txn.Put[key], Revision: revision})
			m.take(news[len(news)-1])
		}
	}
	return news
}

// Disconnect makes the next Reset batch overrule the planner's own commits, which
// a store that is restored meanwhile will lack.
func (m *Mirror) Disconnect() { clear(m.ahead) }

func (m *Mirror) take(entry Entry) {
	if entry.Value == nil {
		delete(m.revisions, entry.Key)
	} else {
		m.revisions[entry.Key] = entry.Revision
	}
}

func (m *Mirror) missingFrom(batch Batch) []Entry {
	missing := maps.Clone(m.revisions)
	for _, entry := range batch.Entries {
		delete(missing, entry.Key)
	}
	var deletions []Entry
	for _, key := range slices.Sorted(maps.Keys(missing)) {
		deletions = append(deletions, Entry{Key: key, Revision: batch.Revision})
	}
	return deletions
}
