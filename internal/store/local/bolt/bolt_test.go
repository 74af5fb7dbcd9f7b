package bolt_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/local/bolt"
	"github.com/belay-storage/belay/internal/store/storetest"
)

func open(t testing.TB, path string, readOnly bool) (*bolt.Store, bolt.Opened) {
	t.Helper()
	s, opened, err := bolt.Open(path, readOnly)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s, opened
}

// filled returns a closed store at revision 3, whose last commit is a deletion.
func filled(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "store.db")
	s, _ := open(t, path, false)
	defer s.Close()
	for _, put := range []map[string][]byte{{"a": []byte("canary"), "gone": {}}, {"empty": {}}, {"gone": nil}} {
		if _, err := s.Commit(t.Context(), store.Txn{Put: put}); err != nil {
			t.Fatal(err)
		}
	}
	return path
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store {
		s, _ := open(t, filepath.Join(t.TempDir(), "store.db"), false)
		return s
	})
}

func TestEntriesAndRevisionPersist(t *testing.T) {
	want := []store.Entry{{Key: "a", Value: []byte("canary"), Revision: 1}, {Key: "empty", Value: []byte{}, Revision: 2}}
	for _, path := range []string{filled(t), "testdata/format1.db"} {
		s, opened := open(t, path, true)
		if got, revision, _ := s.List(t.Context(), ""); opened != (bolt.Opened{}) || revision != 3 || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v at %d, %+v", path, got, revision, opened)
		}
		if _, err := s.Commit(t.Context(), store.Txn{Put: map[string][]byte{"a": nil}}); !errors.Is(err, store.ErrRefused) {
			t.Errorf("a commit to a read-only store: %v", err)
		}
	}
}

func TestDamagedStoreStartsEmpty(t *testing.T) {
	path := filled(t)
	file, _ := os.ReadFile(path)
	if err := os.WriteFile(path, bytes.ReplaceAll(file, []byte("canary"), []byte("canard")), 0o600); err != nil {
		t.Fatal(err)
	}
	s, opened := open(t, path, false)
	if entries, _, _ := s.List(t.Context(), ""); opened.Damage == "" || len(entries) > 0 {
		t.Errorf("%v, %+v", entries, opened)
	}
}

func TestSetAsideKeepsEveryStore(t *testing.T) {
	path := filled(t)
	first, err := bolt.SetAside(path, "foreign")
	if err != nil {
		t.Fatal(err)
	}
	s, opened := open(t, path, false)
	s.Close()
	if second, err := bolt.SetAside(path, "foreign"); err != nil || second == first || !opened.Missing {
		t.Fatalf("%s, then %s, %v, %+v", first, second, err, opened)
	}
	s, _ = open(t, first, true)
	if entry, _ := s.Get(t.Context(), "a"); string(entry.Value) != "canary" {
		t.Errorf("the first store holds %v", entry)
	}
}

func BenchmarkCommit(b *testing.B) {
	for name, parallelism := range map[string]int{"alone": 0, "grouped": 32} {
		b.Run(name, func(b *testing.B) {
			s, _ := open(b, filepath.Join(b.TempDir(), "store.db"), false)
			loop := func(next func() bool) {
				for next() {
					if _, err := s.Commit(b.Context(), store.Txn{Put: map[string][]byte{"a": make([]byte, 500)}}); err != nil {
						b.Error(err)
					}
				}
			}
			if parallelism == 0 {
				loop(b.Loop)
				return
			}
			b.SetParallelism(parallelism)
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) { loop(pb.Next) })
		})
	}
}
