package store

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/belay-storage/belay/internal/core/model"
)

func put(key string, revision model.Revision) Entry {
	return Entry{Key: key, Value: []byte("value"), Revision: revision}
}

func gone(key string, revision model.Revision) Entry {
	return Entry{Key: key, Revision: revision}
}

// input is one thing that a mirror is told, which gives the news.
type input func(*Mirror) []Entry

func heard(entries ...Entry) input {
	return func(m *Mirror) []Entry {
		return m.Heard(Batch{Revision: entries[len(entries)-1].Revision, Entries: entries})
	}
}

func listed(revision model.Revision, entries ...Entry) input {
	return func(m *Mirror) []Entry {
		return m.Heard(Batch{Reset: true, Revision: revision, Entries: entries})
	}
}

func wrote(entry Entry) input {
	return func(m *Mirror) []Entry {
		return m.Wrote(Txn{Put: map[string][]byte{entry.Key: entry.Value}}, entry.Revision)
	}
}

func disconnected(m *Mirror) []Entry {
	m.Disconnect()
	return nil
}

func TestMirrorPassesOnEachChangeOnceAndInOrder(t *testing.T) {
	type news = []Entry
	for _, c := range []struct {
		name   string
		inputs []input
		want   news
	}{
		{"commit, then watch", []input{wrote(put("a", 6)), heard(put("a", 6))}, news{put("a", 6)}},
		{"watch, then commit", []input{heard(put("a", 6)), wrote(put("a", 6))}, news{put("a", 6)}},
		{"watch lags behind a commit", []input{wrote(put("a", 8)), heard(put("a", 6), put("b", 7)), heard(put("a", 8), put("a", 9))},
			news{put("a", 8), put("b", 7), put("a", 9)}},
		{"watch lags behind a deletion", []input{wrote(gone("a", 7)), heard(put("a", 6))}, news{gone("a", 7)}},
		{"commit is answered after a later deletion", []input{heard(put("a", 6), gone("a", 7)), wrote(put("a", 6))}, news{put("a", 6), gone("a", 7)}},
		{"commits are answered out of order", []input{wrote(put("a", 7)), wrote(put("a", 6))}, news{put("a", 7)}},
		{"listing lacks a key", []input{listed(9, put("b", 8))}, news{gone("a", 9), put("b", 8)}},
		{"listing is older than a commit", []input{wrote(put("b", 8)), listed(6, put("a", 5))}, news{put("b", 8), put("a", 5)}},
		{"store goes back", []input{wrote(put("a", 8)), listed(3, put("a", 2))}, news{put("a", 8), put("a", 2)}},
		{"store comes back without a commit", []input{wrote(put("b", 8)), disconnected, listed(6, put("a", 5))},
			news{put("b", 8), gone("b", 6), put("a", 5)}},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := NewMirror()
			listed(5, put("a", 5))(m)
			var got news
			for _, in := range c.inputs {
				got = append(got, in(m)...)
			}
			if fmt.Sprint(got) != fmt.Sprint(c.want) {
				t.Fatalf("the news is %v, want %v", got, c.want)
			}
			revisions := map[string]model.Revision{"a": 5}
			for _, entry := range got {
				if revisions[entry.Key] = entry.Revision; entry.Value == nil {
					delete(revisions, entry.Key)
				}
			}
			if !slices.Equal(m.Keys(), slices.Sorted(maps.Keys(revisions))) || m.Revision("a") != revisions["a"] || m.Revision("b") != revisions["b"] {
				t.Fatalf("the mirror has %v, and its news adds up to %v", m.revisions, revisions)
			}
		})
	}
}

func TestTxnRestsOnAllThatWasReadOrIsWritten(t *testing.T) {
	m := NewMirror()
	listed(5, put("read", 3), put("written", 4), put("unrelated", 5))(m)
	txn := m.Txn(map[string][]byte{"written": nil, "new": {}}, "read", "absent")
	if want := (map[string]model.Revision{"read": 3, "written": 4, "new": 0, "absent": 0}); !maps.Equal(txn.If, want) {
		t.Fatalf("the conditions are %v, want %v", txn.If, want)
	}
}
