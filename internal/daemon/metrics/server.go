// Package metrics shows belay to Prometheus: a small HTTP server, and the
// series of a serving node. Only those about space grow with the number of volumes.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
)

// Anyone who reaches the port may connect, and must not use up the descriptors
// that volumes need.
const (
	maxClients   = 64
	readTimeout  = 5 * time.Second
	writeTimeout = 20 * time.Second
)

// ErrAddress is an address that cannot be one.
var ErrAddress = errors.New("write HOST:PORT or :PORT, such as 127.0.0.1:9476")

// Listen takes an address for Serve.
func Listen(address string) (net.Listener, error) {
	_, port, err := net.SplitHostPort(address)
	if _, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil {
		return nil, fmt.Errorf("%q is not an address; %w", address, ErrAddress)
	}
	listener, err := net.Listen("tcp", address)
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("cannot listen on %q: %w; give a free port on an address of this host", address, failure.Err)
	}
	return listener, err
}

// Serve answers /metrics and, if there is a check, /healthz, until stop is called.
func Serve(listener net.Listener, check func(context.Context) error, collectors ...prometheus.Collector) (stop func()) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors...)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	if check != nil {
		mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
			if err := check(r.Context()); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintln(w, "ok")
		})
	}
	server := &http.Server{Handler: mux, ReadTimeout: readTimeout, WriteTimeout: writeTimeout, MaxHeaderBytes: 16 << 10}
	server.SetKeepAlivesEnabled(false) // an idle client would keep one of the places

	go server.Serve(netutil.LimitListener(listener, maxClients)) //nolint:errcheck // it ends only when it is closed
	return func() { _ = server.Close() }
}
