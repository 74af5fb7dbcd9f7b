// Package storetest is the conformance suite that every store must pass.
package storetest

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"sync"
	"testing"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// Run runs each test on an empty store from open.
func Run(t *testing.T, open func(*testing.T) store.Store) {
	for name, test := range map[string]func(subject){
		"GetShowsTheLastCommit":              getShowsTheLastCommit,
		"EmptyValueIsNotAbsent":              emptyValueIsNotAbsent,
		"ListIsSortedAndKeepsToItsPrefix":    listIsSortedAndKeepsToItsPrefix,
		"FailedConditionWritesNothing":       failedConditionWritesNothing,
		"KeyMadeAgainHasNewRevision":         keyMadeAgainHasNewRevision,
		"TransactionWithoutPutOnlyChecks":    transactionWithoutPutOnlyChecks,
		"ConcurrentSwapsLoseNoUpdate":        concurrentSwapsLoseNoUpdate,
		"WatchDeliversWholeCommitsInOrder":   watchDeliversWholeCommitsInOrder,
		"ChangesOnlyLeavesEntriesOutOfReset": changesOnlyLeavesEntriesOutOfReset,
		"SlowWatchDelaysNoCommit":            slowWatchDelaysNoCommit,
	} {
		t.Run(name, func(t *testing.T) { test(subject{t, open(t)}) })
	}
}

type (
	puts       = map[string][]byte
	conditions = map[string]model.Revision
)

type subject struct {
	*testing.T
	store store.Store
}

func (s subject) commit(txn store.Txn) model.Revision {
	s.Helper()
	revision, err := s.store.Commit(s.Context(), txn)
	if err != nil {
		s.Fatal(err)
	}
	return revision
}

func (s subject) put(values puts) model.Revision {
	s.Helper()
	return s.commit(store.Txn{Put: values})
}

func (s subject) wantConflict(txn store.Txn) {
	s.Helper()
	if _, err := s.store.Commit(s.Context(), txn); !errors.Is(err, store.ErrConflict) {
		s.Fatalf("commit of %v: %v, want a conflict", txn, err)
	}
}

func (s subject) want(want store.Entry) {
	s.Helper()
	if got, err := s.store.Get(s.Context(), want.Key); err != nil || !reflect.DeepEqual(got, want) {
		s.Fatalf("got %#v, %v; want %#v", got, err, want)
	}
}

// watch blocks in deliver until each batch is taken.
func (s subject) watch(watch store.Watch) <-chan store.Batch {
	batches, ended := make(chan store.Batch), make(chan error, 1)
	go func() {
		defer close(batches)
		ended <- s.store.Watch(s.Context(), watch, func(batch store.Batch) {
			select {
			case batches <- batch:
			case <-s.Context().Done():
			}
		})
	}()
	s.Cleanup(func() {
		if err := <-ended; !errors.Is(err, context.Canceled) {
			s.Errorf("the watch ended with %v, want its context's error", err)
		}
	})
	return batches
}

func entry(key, value string, revision model.Revision) store.Entry {
	return store.Entry{Key: key, Value: []byte(value), Revision: revision}
}

func getShowsTheLastCommit(s subject) {
	s.want(store.Entry{Key: "a"})
	value := []byte("1")
	first := s.put(puts{"a": value, "b": value})
	value[0] = 'x' // the caller's buffer is the caller's again
	second := s.put(puts{"a": []byte("2")})
	if first <= 0 || second <= first {
		s.Fatalf("revisions %d, then %d", first, second)
	}
	s.want(entry("a", "2", second))
	s.want(entry("b", "1", first))
	s.put(puts{"a": nil, "never-there": nil})
	s.want(store.Entry{Key: "a"})
}

func emptyValueIsNotAbsent(s subject) { s.want(entry("a", "", s.put(puts{"a": {}}))) }

func listIsSortedAndKeepsToItsPrefix(s subject) {
	first := s.put(puts{"p/b": []byte("b"), "p/a": []byte("a"), "p/gone": {}, "p": {}, "p0": {}, "o/z": {}})
	last := s.put(puts{"p/gone": nil})
	got, revision, err := s.store.List(s.Context(), "p/")
	if want := []store.Entry{entry("p/a", "a", first), entry("p/b", "b", first)}; err != nil || revision != last || !reflect.DeepEqual(got, want) {
		s.Fatalf("got %v at %d, %v; want %v at %d", got, revision, err, want, last)
	}
	if all, _, err := s.store.List(s.Context(), ""); err != nil || len(all) != 5 {
		s.Fatalf("everything is %v, %v", all, err)
	}
}

func failedConditionWritesNothing(s subject) {
	revision := s.put(puts{"a": []byte("1")})
	for _, wrong := range []conditions{{"a": 0}, {"a": revision + 1}, {"a": revision, "b": revision}} {
		s.wantConflict(store.Txn{If: wrong, Put: puts{"a": nil, "b": []byte("2")}})
	}
	s.want(entry("a", "1", revision))
	s.want(store.Entry{Key: "b"})
	s.want(entry("b", "2", s.commit(store.Txn{If: conditions{"a": revision, "b": 0}, Put: puts{"b": []byte("2")}})))
}

func keyMadeAgainHasNewRevision(s subject) {
	old := s.put(puts{"a": []byte("1")})
	s.put(puts{"a": nil})
	s.commit(store.Txn{If: conditions{"a": 0}, Put: puts{"a": []byte("1")}})
	s.wantConflict(store.Txn{If: conditions{"a": old}, Put: puts{"a": nil}})
}

func transactionWithoutPutOnlyChecks(s subject) {
	revision := s.put(puts{"a": []byte("1")})
	s.commit(store.Txn{If: conditions{"a": revision}})
	s.wantConflict(store.Txn{If: conditions{"a": 0}})
	if _, now, err := s.store.List(s.Context(), ""); err != nil || now != revision {
		s.Fatalf("the revision went from %d to %d, %v", revision, now, err)
	}
}

func concurrentSwapsLoseNoUpdate(s subject) {
	const writers, each = 8, 10
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			for done := 0; done < each; {
				old, err := s.store.Get(s.Context(), "n")
				if err == nil {
					_, err = s.store.Commit(s.Context(), store.Txn{If: conditions{"n": old.Revision}, Put: puts{"n": []byte(string(old.Value) + ".")}})
				}
				if err == nil {
					done++
				} else if !errors.Is(err, store.ErrConflict) {
					s.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	if got, err := s.store.Get(s.Context(), "n"); err != nil || len(got.Value) != writers*each {
		s.Fatalf("%d updates of %d are left, %v", len(got.Value), writers*each, err)
	}
}

func watchDeliversWholeCommitsInOrder(s subject) {
	first := s.put(puts{"p/a": []byte("1"), "q": {}})
	batches := s.watch(store.Watch{Prefix: "p/"})
	want := store.Batch{Reset: true, Revision: first, Entries: []store.Entry{entry("p/a", "1", first)}}
	if got := <-batches; !reflect.DeepEqual(got, want) {
		s.Fatalf("the first batch is %v, want %v", got, want)
	}
	s.put(puts{"q": nil})
	second := s.put(puts{"p/a": nil, "p/b": []byte("2"), "p/never-there": nil, "r": {}})
	third := s.put(puts{"p/b": []byte("3")})
	var got []store.Entry
	for len(got) < 3 {
		batch := <-batches
		got = append(got, batch.Entries...)
		if batch.Revision == 0 || batch.Reset || len(got) == 1 {
			s.Fatalf("%v is not a sequence of whole commits", batch)
		}
	}
	if got[0].Key > got[1].Key { // a commit's own entries come in any order
		got[0], got[1] = got[1], got[0]
	}
	if want := []store.Entry{{Key: "p/a", Revision: second}, entry("p/b", "2", second), entry("p/b", "3", third)}; !reflect.DeepEqual(got, want) {
		s.Fatalf("got %v, want %v", got, want)
	}
}

func changesOnlyLeavesEntriesOutOfReset(s subject) {
	s.put(puts{"a": {}})
	batches := s.watch(store.Watch{ChangesOnly: true})
	if got := <-batches; !got.Reset || len(got.Entries) > 0 {
		s.Fatalf("the first batch is %v", got)
	}
	want := []store.Entry{entry("b", "1", s.put(puts{"b": []byte("1")}))}
	if got := <-batches; !reflect.DeepEqual(got.Entries, want) {
		s.Fatalf("got %v, want %v", got, want)
	}
}

// slowWatchDelaysNoCommit makes more commits than a store is likely to buffer.
func slowWatchDelaysNoCommit(s subject) {
	const writers, each = 100, 50
	batches := s.watch(store.Watch{})
	<-batches
	var wg sync.WaitGroup
	for writer := range writers {
		wg.Go(func() {
			for n := range each {
				if _, err := s.store.Commit(s.Context(), store.Txn{Put: puts{fmt.Sprint(writer, "/", n): []byte(strconv.Itoa(n))}}); err != nil {
					s.Error(err)
				}
			}
		})
	}
	wg.Wait()
	last := s.put(puts{"0/0": nil})
	seen := map[string]bool{}
	for batch := range batches {
		if batch.Reset {
			clear(seen)
		}
		for _, entry := range batch.Entries {
			seen[entry.Key] = true
			if entry.Value == nil {
				delete(seen, entry.Key)
			}
		}
		if batch.Revision >= last {
			break
		}
	}
	if len(seen) != writers*each-1 || seen["0/0"] {
		s.Fatalf("the watcher ends with %d keys, want %d", len(seen), writers*each-1)
	}
}
