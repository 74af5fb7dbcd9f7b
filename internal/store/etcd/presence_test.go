//go:build system

package etcd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/sandbox"
)

func enter(t *testing.T, c *Client, node string, ttl time.Duration) *Presence {
	t.Helper()
	p, err := c.Enter(t.Context(), node, "root of "+node, ttl)
	must(t, err)
	return p
}

func elect(t *testing.T, p *Presence) *Leadership {
	t.Helper()
	l, err := p.Campaign(t.Context())
	must(t, err)
	return l
}

func TestOnlyTheSameRootTakesANameBack(t *testing.T) {
	_, c := start(t, etcdtest.Options{})
	earlier := elect(t, enter(t, c, "a", time.Hour))
	if _, err := c.Enter(t.Context(), "a", "another root", 0); !errors.Is(err, ErrNameTaken) {
		t.Fatal(err)
	}
	c.SetLife("another boot")
	if _, err := c.Enter(t.Context(), "a", "root of a", 0); !errors.Is(err, ErrPresent) {
		t.Fatal(err)
	}
	c.SetLife("")
	enter(t, c, "a", time.Hour)
	<-earlier.Done()
	if present, err := c.Present(t.Context()); err != nil || !present["a"] {
		t.Fatal(present, err)
	}
}

func TestCommitWhileAbsentFailsForNodeThatEntersAfterTheRead(t *testing.T) {
	_, c := start(t, etcdtest.Options{})
	guarded, txn := c.WhileAbsent("a"), store.Txn{Put: map[string][]byte{"key": []byte("value")}}
	p := enter(t, c, "a", time.Hour)
	if _, err := guarded.Commit(t.Context(), txn); !errors.Is(err, ErrPresent) {
		t.Fatal(err)
	}
	if entry, err := c.Store().Get(t.Context(), "key"); err != nil || entry.Value != nil {
		t.Fatal(entry, err)
	}
	must(t, p.Close())
	_, err := guarded.Commit(t.Context(), txn)
	must(t, err)
	if entry, err := c.Store().Get(t.Context(), "key"); err != nil || entry.Value == nil {
		t.Fatal(entry, err)
	}
}

func TestDeadLeaderIsSucceededAndSeenToGo(t *testing.T) {
	cluster, c := start(t, etcdtest.Options{})
	dying := connect(t, cluster)
	elect(t, enter(t, dying, "a", 3*time.Second))
	b := enter(t, c, "b", 0)
	reports := make(chan string, 3)
	go func() {
		_ = c.WatchPresence(t.Context(), func(node string, present bool) { reports <- fmt.Sprint(node, " ", present) })
	}()
	got := <-reports + ", " + <-reports
	must(t, dying.Close())
	elect(t, b)
	if leader, err := c.Leader(t.Context()); leader != "b" {
		t.Fatal(leader, err)
	}
	got += ", " + <-reports
	if got != "a true, b true, a false" {
		t.Fatal(got)
	}
}

func TestEarlierTermCannotWrite(t *testing.T) {
	_, c := start(t, etcdtest.Options{})
	p := enter(t, c, "a", 0)
	first := elect(t, p)
	unaware := *first
	unaware.ctx, unaware.end = context.WithCancelCause(t.Context())
	must(t, first.Resign())
	second := elect(t, p)
	_, err := unaware.Store().Commit(t.Context(), fill(0, 1, 1))
	wantError(t, err, true, "no longer the controller")
	<-unaware.Done()
	awaitKeys(t, c.Store(), 0)
	commit(t, second.Store(), fill(0, 1, 1))
	if _, err := second.Store().Commit(t.Context(), store.Txn{If: map[string]model.Revision{"00000": 0}}); !errors.Is(err, store.ErrConflict) {
		t.Fatal(err)
	}
}

func TestLeaseLastsUntilEtcdFallsSilent(t *testing.T) {
	cluster, c := start(t, etcdtest.Options{})
	p := enter(t, c, "a", 3*time.Second)
	l := elect(t, p)
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	if _, err := enter(t, c, "b", 0).Campaign(ctx); !errors.Is(err, context.DeadlineExceeded) || p.Err() != nil {
		t.Fatalf("the rival's campaign: %v; the leader's lease: %v", err, p.Err())
	}
	cluster.Members[0].Pause()
	<-l.Done()
	wantError(t, p.Err(), false, "did not renew")
	wantError(t, p.Close(), false, "no answer")
}

func TestNotesMirrorTheBoardAndGoWithTheirAuthor(t *testing.T) {
	_, c := start(t, etcdtest.Options{Flags: []string{"--max-txn-ops=40"}})
	newBoard := func(notes int) *status.Board {
		board := status.NewBoard(slog.New(slog.DiscardHandler), func(string) {})
		for i := range notes {
			board.Set(fmt.Sprint(i), model.Note{}, time.Now())
		}
		return board
	}
	leading, end := context.WithCancel(t.Context())
	defer end()
	board := newBoard(300)
	publisher := enter(t, c, "a", 0).Publish(leading, board, func(_ string, note model.Note) bool { return note.UID == "" })
	awaitKeys(t, c.Notes(), 300)
	board.Remove("299")
	board.Set("298", model.Note{UID: "filtered"}, time.Now())
	publisher.Changed("299")
	publisher.Changed("298")
	awaitKeys(t, c.Notes(), 298)

	b, other := enter(t, c, "b", 0), newBoard(1)
	other.Set("0", model.Note{UID: "b"}, time.Now())
	b.Publish(t.Context(), other, nil)
	sandbox.Eventually(t, func() error {
		if got, err := c.conn.Get(t.Context(), c.prefix+notesPrefix+"0"); err != nil || got.Kvs[0].Lease != b.lease {
			return errors.Join(err, errors.New("the note is not b's"))
		}
		return nil
	})
	end()
	awaitKeys(t, c.Notes(), 1)
	must(t, b.Close())
	awaitKeys(t, c.Notes(), 0)
}
