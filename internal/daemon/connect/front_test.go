package connect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/store/local/memory"
)

type quietNode struct{ apiserver.Local }

func (quietNode) Warnings() []string { return nil }

// served is the real front and API, on a clock that jumps.
type served struct {
	*front
	*client.Client
	service *apiserver.Service
	streams atomic.Int32
}

func inBubble(t *testing.T, story func(*testing.T, *served)) {
	synctest.Test(t, func(t *testing.T) {
		s := new(served)
		s.service = apiserver.New(apiserver.Config{
			Store: memory.New(), Notes: status.NewBoard(slog.New(slog.DiscardHandler), func(string) {}), Node: "here", Local: quietNode{},
			Attend: func(context.Context) func() {
				s.streams.Add(1)
				return func() { s.streams.Add(-1) }
			},
		})
		s.front = newFront(t.Context(), s.service.Handler())
		defer s.close()
		s.Client = client.NewWithDialer(s.dial)
		defer s.Client.Close()
		story(t, s)
	})
}

func (s *served) addClaim(t *testing.T, name string) {
	t.Helper()
	if _, err := s.Apply(t.Context(), api.Objects{Claims: []api.Claim{{Meta: api.Meta{Name: name}}}}, client.ApplyOptions{}); err != nil {
		t.Fatal(err)
	}
	s.service.Changed("")
}

func TestClientThatSendsSlowlyIsDropped(t *testing.T) {
	const slowBody = " HTTP/1.1\r\nHost: belay\r\nContent-Length: 9999\r\n\r\n"
	for name, test := range map[string]struct {
		start, drip string
		limit       time.Duration
	}{
		"silent":                 {"", "", 10 * time.Second},
		"header":                 {"GET /v1/claims HTTP/1.1\r\nHost: ", "a", 10 * time.Second},
		"body":                   {"POST /v1/apply" + slowBody + `{"claims":[{"name":"db"}]}`, " ", time.Minute},
		"manifest":               {"POST /v1/manifests/apply" + slowBody, " ", time.Minute},
		"body that is not taken": {"GET /v1/claims?watch=true" + slowBody, "", time.Minute},
		"body on no route":       {"POST /v1/nothing" + slowBody, " ", time.Minute},
		"idle":                   {"GET /v1/claims HTTP/1.1\r\nHost: belay\r\n\r\n", "", time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *served) {
				conn, _ := s.dial(t.Context())
				defer conn.Close()
				began := time.Now()
				_, err := io.WriteString(conn, test.start)
				if err != nil {
					t.Fatal(err)
				}
				go func() {
					for range time.Tick(time.Second) {
						if _, err := io.WriteString(conn, test.drip); err != nil {
							return
						}
					}
				}()
				_ = conn.SetReadDeadline(began.Add(test.limit + time.Second))
				if _, err := io.Copy(io.Discard, conn); err != nil {
					t.Errorf("still connected after %s: %v", time.Since(began), err)
				}
				if list, err := s.Claims().List(t.Context(), client.Query{}); err != nil || len(list.Items) > 0 {
					t.Errorf("the claims are %v, %v", list.Items, err)
				}
				conn.Close()
				time.Sleep(2 * time.Second) // for the drip to end
			})
		})
	}
}

func TestWatcherThatNeverReadsIsDroppedAndDelaysNobody(t *testing.T) {
	inBubble(t, func(t *testing.T, s *served) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var seen atomic.Int32
		go func() {
			_ = s.Claims().Watch(ctx, client.Query{}, func(list api.List[api.Claim]) { seen.Store(int32(len(list.Items))) })
		}()
		deaf, _ := s.dial(ctx)
		defer deaf.Close()
		fmt.Fprint(deaf, "GET /v1/claims?watch=true HTTP/1.1\r\nHost: belay\r\n\r\n")
		want := func(claims, streams int32) {
			t.Helper()
			synctest.Wait()
			if seen.Load() != claims || s.streams.Load() != streams {
				t.Fatalf("%d claims seen and %d watches, want %d and %d", seen.Load(), s.streams.Load(), claims, streams)
			}
		}
		s.addClaim(t, "a")
		want(1, 2)
		time.Sleep(time.Minute + time.Second)
		want(1, 1)
		// A watch that only has nothing to say outlives every limit.
		time.Sleep(time.Hour)
		s.addClaim(t, "b")
		want(2, 1)
	})
}

func TestOversizedHeaderIsRefused(t *testing.T) {
	inBubble(t, func(t *testing.T, s *served) {
		_, err := s.Claims().List(t.Context(), client.Query{Name: strings.Repeat("n", 100<<10)})
		if refusal, ok := errors.AsType[*api.Error](err); !ok || !strings.Contains(refusal.Message, "64 KiB") {
			t.Errorf("got %.200v", err)
		}
		time.Sleep(time.Second) // net/http lingers before it closes
	})
}
