package connect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// front is the HTTP server before a daemon. It takes connections from this
// process, and from the root's socket once it listens there.
type front struct {
	server   *http.Server
	stop     context.CancelFunc
	ctx      context.Context
	pipes    chan net.Conn
	socket   string
	requests sync.RWMutex
}

// newFront serves until ctx ends, and then drops every connection, so that
// clients turn to whoever holds the root next.
func newFront(ctx context.Context, handler http.Handler) *front {
	f := &front{pipes: make(chan net.Conn)}
	f.ctx, f.stop = context.WithCancel(ctx)
	f.server = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			f.requests.RLock()
			defer f.requests.RUnlock()
			if f.ctx.Err() != nil {
				panic(http.ErrAbortHandler)
			}
			handler.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return f.ctx },
		ReadHeaderTimeout: 10 * time.Second,
		MaxHeaderBytes:    64 << 10,
		IdleTimeout:       time.Minute,
	}
	context.AfterFunc(f.ctx, func() { _ = f.server.Close() })
	go f.server.Serve(f) //nolint:errcheck // it ends only with ctx
	return f
}

// close returns once no request is being served.
func (f *front) close() {
	if f.socket != "" {
		_ = os.Remove(f.socket)
	}
	f.stop()
	_ = f.server.Close()
	f.requests.Lock()
	f.requests.Unlock() //nolint:staticcheck // taking the lock is the wait
}

// listen serves on a socket in the root that only its owner can open.
func (f *front) listen(dir, name string) error {
	path := filepath.Join(dir, name)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The mode is set before the socket has a name, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		return errors.Join(c.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) }), err)
	}}
	listener, err := within(dir, name, func(short string) (net.Listener, error) { return config.Listen(f.ctx, "unix", short) })
	if err != nil {
		return fmt.Errorf("listen on %s: %w", path, err)
	}
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	f.socket = path
	go f.server.Serve(listener) //nolint:errcheck // it ends only with ctx
	return nil
}

func dial(ctx context.Context, dir, name string) (net.Conn, error) {
	return within(dir, name, func(short string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", short) })
}

// within calls use with a path that fits a socket address, however long dir is.
func within[T any](dir, name string, use func(short string) (T, error)) (none T, err error) {
	parent, err := os.OpenFile(dir, unix.O_PATH, 0)
	if err != nil {
		return none, err
	}
	defer parent.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", parent.Fd(), name))
}

// dial connects from this process.
func (f *front) dial(context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case f.pipes <- far:
		return near, nil
	case <-f.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Accept, Addr and Close make the front the listener of those connections.
func (f *front) Accept() (net.Conn, error) {
	select {
	case conn := <-f.pipes:
		return conn, nil
	case <-f.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (f *front) Addr() net.Addr { return &net.UnixAddr{Net: "unix"} }
func (f *front) Close() error   { return nil }

// firstAnswerOnly ends a stream after its first line. A passive daemon never
// has a second.
func firstAnswerOnly(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		handler.ServeHTTP(endingWriter{w, cancel}, r.WithContext(ctx))
	})
}

type endingWriter struct {
	http.ResponseWriter
	end context.CancelFunc
}

func (w endingWriter) FlushError() error {
	defer w.end()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w endingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
