//go:build system

package etcd

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/sandbox"
)

// inBackground calls node b, and sends the error when the call returns.
func inBackground(ctx context.Context, l *Leadership, key, request string) <-chan error {
	failed := make(chan error, 1)
	go func() {
		_, err := l.Call(ctx, "b", key, []byte(request))
		failed <- err
	}()
	return failed
}

func TestCallsReachTheNodeAndLeaveNothing(t *testing.T) {
	_, c := start(t, etcdtest.Options{})
	l := elect(t, enter(t, c, "a", 0))
	wantError(t, <-inBackground(t.Context(), l, "dir/v", `"work"`), false, "not running")
	b, begun, gate := enter(t, c, "b", 0), make(chan struct{}), make(chan struct{})
	defer close(gate)
	go func() {
		_ = b.Answer(t.Context(), func(_ context.Context, request []byte) Reply {
			switch string(request) {
			case `"hang"`:
				close(begun)
				<-gate
			case `"fail"`:
				return Reply{Error: request}
			}
			return Reply{Result: request}
		})
	}()
	stuck := inBackground(t.Context(), l, "dir/stuck", `"hang"`)
	<-begun
	for request, want := range map[string]string{`"work"`: `{"work" }`, `"fail"`: `{ "fail"}`} {
		if reply, err := l.Call(t.Context(), "b", "dir/v", []byte(request)); err != nil || fmt.Sprintf("%s", reply) != want {
			t.Fatalf("got %s, %v; want %s", reply, err, want)
		}
	}
	must(t, b.Close())
	wantError(t, <-stuck, false, "not running")
	awaitKeys(t, c.keys(callsPrefix), 0)
}

func TestCallOfAnEndedTermIsNotActedOn(t *testing.T) {
	_, c := start(t, etcdtest.Options{})
	l, b, calls := elect(t, enter(t, c, "a", 0)), enter(t, c, "b", 0), c.keys(callsPrefix+"b/")
	failed := inBackground(t.Context(), l, "dir/v", `"work"`)
	var request store.Entry
	sandbox.Eventually(t, func() (err error) {
		request, err = calls.Get(t.Context(), "dir/v")
		if len(request.Value) == 0 {
			return errors.Join(err, errors.New("no request yet"))
		}
		return nil
	})
	must(t, l.Resign())
	wantError(t, <-failed, false, "no answer")
	b.serve(t.Context(), calls, request, func(context.Context, []byte) Reply {
		t.Error("the node acted on the call")
		return Reply{}
	})
}
