package run_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"strings"
	"sync/atomic"
	"testing"
)

const readyPod = "volumes: [{name: v, emptyDir: {}}], containers: [{name: c, volumeMounts: [{name: v, mountPath: $DIR/mnt}]}]"

// interceptPath stands between serve and its clients, and itself answers the nth
// request for a path.
func (h *host) interceptPath(n int32, answer func(http.ResponseWriter)) {
	socket, behind := h.root+"/belay.sock", h.root+"/behind.sock"
	must(h.T, os.Rename(socket, behind))
	listener, err := net.Listen("unix", socket)
	must(h.T, err)
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "belay" },
		Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", behind) }},
	}
	var asked atomic.Int32
	front := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/path" || asked.Add(1) != n {
			proxy.ServeHTTP(w, r)
			return
		}
		answer(w)
	})}
	go func() { _ = front.Serve(listener) }() // until Close
	h.Cleanup(func() { front.Close() })
}

// withReadyPod returns a served host, and the path of the volume of its pod web.
func withReadyPod(t *testing.T) (*host, string) {
	h := newHost(t)
	server := h.serve()
	t.Cleanup(func() { _ = server.Process.Kill() })
	h.apply(pod("web", readyPod))
	return h, strings.TrimSpace(h.belay("path", "web", "v"))
}

// So it is when serve, or its helper, is killed just after the wait.
func TestVolumeThatIsBrieflyNotReadyIsAwaitedAgain(t *testing.T) {
	for name, n := range map[string]int32{"before its bind": 1, "after its bind": 2} {
		t.Run(name, func(t *testing.T) {
			h, path := withReadyPod(t)
			must(t, os.WriteFile(path+"/canary", []byte("alive"), 0o644))
			h.interceptPath(n, func(w http.ResponseWriter) {
				w.WriteHeader(http.StatusConflict)
				fmt.Fprintln(w, `{"error": {"code": "not-ready", "message": "cannot be verified"}}`)
			})
			h.expect("--pod web", "cat mnt/canary", "alive")
		})
	}
}

func TestBindOfAVolumeThatWasSinceReplacedIsNotUsed(t *testing.T) {
	h, _ := withReadyPod(t)
	other := h.mkdir("other")
	h.interceptPath(2, func(w http.ResponseWriter) { fmt.Fprintf(w, "{\"path\": %q}\n", other) })
	h.refuses("--pod web", "was mounted anew")
}
