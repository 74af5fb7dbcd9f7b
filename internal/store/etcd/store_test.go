//go:build system

package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/sandbox"
)

func start(t *testing.T, options etcdtest.Options) (*etcdtest.Cluster, *Client) {
	t.Parallel()
	cluster := etcdtest.Start(t, options)
	return cluster, connect(t, cluster)
}

// fill puts keys 00000 and up, from the one given.
func fill(from, keys, size int) store.Txn {
	txn := store.Txn{Put: map[string][]byte{}}
	for i := range keys {
		txn.Put[fmt.Sprintf("%05d", from+i)] = make([]byte, size)
	}
	return txn
}

func commit(tb testing.TB, s store.Store, txn store.Txn) model.Revision {
	tb.Helper()
	revision, err := s.Commit(tb.Context(), txn)
	must(tb, err)
	return revision
}

func wantError(t *testing.T, err error, refusal bool, words ...string) {
	t.Helper()
	if err == nil || errors.Is(err, store.ErrRefused) != refusal {
		t.Fatalf("got %v, want an error; a refusal: %v", err, refusal)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
}

func awaitKeys(t *testing.T, s store.Store, want int) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		if entries, _, err := s.List(t.Context(), ""); err != nil || len(entries) != want {
			return errors.Join(err, fmt.Errorf("%d keys, want %d", len(entries), want))
		}
		return nil
	})
}

// watching returns, once a watch has begun, the channel of its error.
func watching(t *testing.T, s store.Store) <-chan error {
	begun, ended := make(chan store.Batch, 16), make(chan error, 1)
	go func() { ended <- s.Watch(t.Context(), store.Watch{}, func(b store.Batch) { begun <- b }) }()
	select {
	case <-begun:
	case err := <-ended:
		t.Fatal(err)
	}
	return ended
}

func TestOversizedCommitsAreRefusedWithTheRemedy(t *testing.T) {
	_, c := start(t, etcdtest.Options{})
	for remedy, txn := range map[string]store.Txn{
		"--max-txn-ops": fill(0, 129, 1), "--max-request-bytes": fill(0, 1, 1700<<10), "smaller objects": fill(0, 1, 4<<20),
	} {
		_, err := c.Store().Commit(t.Context(), txn)
		wantError(t, err, true, remedy)
	}
	awaitKeys(t, c.Store(), 0)
}

func TestFullEtcdRefusesPutsButNotDeletions(t *testing.T) {
	_, c := start(t, etcdtest.Options{Flags: []string{"--quota-backend-bytes=500000"}})
	var err error
	for err == nil {
		_, err = c.Store().Commit(t.Context(), fill(0, 1, 100<<10))
	}
	wantError(t, err, false, "alarm disarm")
	sandbox.Eventually(t, func() error {
		if _, err := c.Store().Commit(t.Context(), fill(0, 1, 100<<10)); !errors.Is(err, store.ErrRefused) {
			return errors.Join(err, errors.New("not refused"))
		}
		return nil
	})
	commit(t, c.Store(), store.Txn{Put: map[string][]byte{"00000": nil}})
	awaitKeys(t, c.Store(), 0)
}

func TestDeletingAnAbsentKeyKeepsTheRevision(t *testing.T) {
	_, c := start(t, etcdtest.Options{})
	before := commit(t, c.Store(), fill(0, 1, 1))
	if after := commit(t, c.Store(), store.Txn{Put: map[string][]byte{"absent": nil}}); after != before {
		t.Fatalf("the revision went from %d to %d", before, after)
	}
}

// meddler runs a function after the first page of a list.
type meddler struct {
	pb.KVClient
	between func()
}

func (m *meddler) Range(ctx context.Context, in *pb.RangeRequest, options ...grpc.CallOption) (*pb.RangeResponse, error) {
	page, err := m.KVClient.Range(ctx, in, options...)
	if between := m.between; between != nil && page.GetMore() {
		m.between = nil
		between()
	}
	return page, err
}

func compact(t *testing.T, c *Client, revision model.Revision) {
	_, err := c.conn.Compact(t.Context(), int64(revision))
	must(t, err)
}

func TestPagedListIsOfOneRevision(t *testing.T) {
	_, c := start(t, etcdtest.Options{})
	for i := range 7 {
		commit(t, c.Store(), fill(100*i, 100, 1))
	}
	m := &meddler{KVClient: c.kv}
	c.kv = m
	for size, compacts := range []bool{false, true} {
		m.between = func() {
			both := map[string][]byte{"00000": make([]byte, size+2), "00699": make([]byte, size+2)}
			if revision := commit(t, c.Store(), store.Txn{Put: both}); compacts {
				compact(t, c, revision)
			}
		}
		entries, revision, err := c.Store().List(t.Context(), "")
		must(t, err)
		if m.between != nil || len(entries) != 700 || len(entries[0].Value) != len(entries[699].Value) || entries[699].Revision != revision {
			t.Fatalf("compacted %v: %d entries at %d, from %v to %v", compacts, len(entries), revision, entries[0], entries[len(entries)-1])
		}
	}
}

func TestWatchThatFallsBehindCompactionGetsAReset(t *testing.T) {
	_, c := start(t, etcdtest.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last model.Revision
	var got store.Batch
	err := c.Store().Watch(ctx, store.Watch{}, func(batch store.Batch) {
		got = batch
		if last == 0 {
			commit(t, c.Store(), fill(0, 20, 50<<10))
			for range 1500 { // more than gRPC and etcd hold for a watcher
				last = commit(t, c.Store(), fill(0, 1, 16<<10))
			}
			compact(t, c, last)
		} else if batch.Revision == last {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) || !got.Reset || len(got.Entries) != 20 {
		t.Fatalf("the last batch has %d entries; reset %v; %v", len(got.Entries), got.Reset, err)
	}
}

func TestKilledEtcdEndsWatchesAndRefusesCommits(t *testing.T) {
	cluster, c := start(t, etcdtest.Options{})
	ended := watching(t, c.Store())
	cluster.Kill()
	wantError(t, <-ended, false, "cut off", cluster.Endpoints[0])
	_, err := c.Store().Commit(t.Context(), fill(0, 1, 1))
	wantError(t, err, true, cluster.Endpoints[0], "connection refused")
	cluster.Restart()
	awaitKeys(t, c.Store(), 0)
}

func TestSilentEtcdEndsWatchesAndLeavesCommitsUnknown(t *testing.T) {
	cluster, c := start(t, etcdtest.Options{})
	ended := watching(t, c.Store())
	cluster.Members[0].Pause()
	_, err := c.Store().Commit(t.Context(), fill(0, 1, 1))
	wantError(t, err, false, "may or may not", "no answer")
	wantError(t, <-ended, false, "stopped answering")
}

func TestQuietWatchOutlastsItsProbes(t *testing.T) {
	_, c := start(t, etcdtest.Options{})
	ctx, cancel := context.WithTimeout(t.Context(), probeAfter+callTimeout+probeAfter/2)
	defer cancel()
	batches := 0
	err := c.Store().Watch(ctx, store.Watch{}, func(store.Batch) { batches++ })
	if !errors.Is(err, context.DeadlineExceeded) || batches != 1 {
		t.Fatalf("%d batches, then %v", batches, err)
	}
}

func TestMemberWithoutQuorumConfirmsNothing(t *testing.T) {
	cluster, _ := start(t, etcdtest.Options{Members: 2})
	s := open(t, Config{Endpoints: cluster.Endpoints[:1]}).Store()
	ended := watching(t, s)
	cluster.Members[1].Kill()
	_, err := s.Commit(t.Context(), store.Txn{If: map[string]model.Revision{"a": 0}})
	wantError(t, err, true)
	wantError(t, <-ended, false, "no leader")
}

func TestWrongAuthorityIsNamed(t *testing.T) {
	cluster, _ := start(t, etcdtest.Options{TLS: true})
	other, _, _ := etcdtest.Certificates(t, "127.0.0.1")
	_, err := open(t, Config{Endpoints: cluster.Endpoints, CA: other, Cert: cluster.Cert, Key: cluster.Key}).Store().Get(t.Context(), "a")
	wantError(t, err, false, cluster.Endpoints[0], "unknown authority")
}

func BenchmarkList50000(b *testing.B) {
	s := connect(b, etcdtest.Start(b, etcdtest.Options{})).Store()
	for i := range 500 {
		commit(b, s, fill(100*i, 100, 500))
	}
	for b.Loop() {
		_, _, err := s.List(b.Context(), "")
		must(b, err)
	}
}
