package client_test

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// answering returns a root whose socket gives one answer to every request.
func answering(t *testing.T, status int, body string) string {
	root := sandbox.Dir(t)
	listener, err := net.Listen("unix", filepath.Join(root, "belay.sock"))
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return root
}

func TestRootMayBeLongerThanASocketAddress(t *testing.T) {
	long := filepath.Join(sandbox.Dir(t), strings.Repeat("r", 200))
	c := client.New(long)
	defer c.Close()
	if _, err := c.Nodes().List(t.Context(), client.Query{}); !errors.Is(err, client.ErrUnreachable) || !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("with no socket: %v", err)
	}
	if err := os.Rename(answering(t, http.StatusOK, `{"items":[{"name":"a"}]}`+"\n"), long); err != nil {
		t.Fatal(err)
	}
	if nodes, err := c.Nodes().List(t.Context(), client.Query{}); err != nil || len(nodes.Items) != 1 {
		t.Fatal(nodes, err)
	}
}

func TestWaitSucceedsOnlyOnItsLastReport(t *testing.T) {
	const pending = `{"pending":[{"kind":"claim","name":"db"}]}` + "\n"
	for _, cut := range []string{"", pending, pending + `{"pending":[`} {
		if err := client.New(answering(t, http.StatusOK, cut)).WaitReady(t.Context(), nil, nil); !errors.Is(err, client.ErrUnreachable) {
			t.Errorf("an answer of %q: %v", cut, err)
		}
	}
	err := client.New(answering(t, http.StatusOK, pending+`{"error":{"code":"conflict"}}`+"\n")).WaitReady(t.Context(), nil, nil)
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != api.CodeConflict {
		t.Errorf("a refusal in the stream: %v", err)
	}
	err = client.New(answering(t, http.StatusBadGateway, "{}\n")).WaitReady(t.Context(), nil, nil)
	if err == nil || errors.Is(err, client.ErrUnreachable) {
		t.Errorf("another program's answer: %v", err)
	}
}
