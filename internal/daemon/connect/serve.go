package connect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/daemon"
)

// ServeOptions says what to serve.
type ServeOptions struct {
	Root string
	Log  *slog.Logger
	// Companions start in this order, and stop in reverse.
	Companions []Companion
	daemon.Settings
}

// Serve holds the root and serves its API until ctx ends, which is no error.
func Serve(ctx context.Context, options ServeOptions) (err error) {
	locked, err := takeOver(ctx, options.Root, options.Log)
	if err != nil || locked == nil {
		return err
	}
	defer locked.Unlock()
	d, err := daemon.Open(ctx, daemon.Config{Mode: daemon.Serve, Root: locked, Log: options.Log, Settings: options.Settings})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	front := newFront(d.Context(), d.Handler())
	defer front.close()
	if err := front.listen(locked.Path, layout.Socket); err != nil {
		return err
	}
	own := client.NewWithDialer(front.dial)
	defer own.Close()
	for _, start := range options.Companions {
		stop, err := start(ctx, Served{Root: locked.Path, Log: options.Log, Daemon: d, Client: own})
		if err != nil {
			return err
		}
		defer stop()
	}
	options.Log.Info("serving", "root", locked.Path)
	select {
	case <-ctx.Done():
		options.Log.Info("stopping; mounts stay as they are")
		return nil
	case <-d.Context().Done():
		return context.Cause(d.Context())
	}
}

// takeOver gets the root's lock from any command that has it. It returns no
// root if ctx ends first.
func takeOver(ctx context.Context, dir string, log *slog.Logger) (*root.Root, error) {
	command := &http.Client{Timeout: pause, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, dir, commandSocket) },
	}}
	holder := watchHolder(dir)
	said := 0
	for {
		locked, err := root.Lock(dir, true)
		if !errors.Is(err, root.ErrLocked) {
			return locked, err
		}
		if conn, err := dial(ctx, dir, layout.Socket); err == nil {
			conn.Close()
			if stopped := ifStopped(dir, holderOf(dir)); stopped != nil {
				return nil, stopped
			}
			return nil, fmt.Errorf("another belay already serves %s; stop it, or use another --root", dir)
		} else if errors.Is(err, fs.ErrPermission) {
			return nil, errNoPermission(dir)
		}
		if stopped := holder.stopped(); stopped != nil && stopped.pid != said {
			said = stopped.pid
			log.Warn("waiting for the root", "reason", stopped)
		}
		if response, err := command.Post("http://belay"+yieldRoute, "", nil); err == nil {
			response.Body.Close()
		}
		select {
		case <-ctx.Done():
			return nil, nil
		case <-time.After(lockRetry):
		}
	}
}
