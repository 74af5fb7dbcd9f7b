// Package connect finds a command someone to talk to: the process that holds
// the root's lock or, if there is none, a daemon of the command's own.
package connect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/scrub"
	"github.com/belay-storage/belay/internal/daemon"
)

const (
	// commandSocket is where a command that holds the root serves others, so
	// that its wait delays nobody. layout.Socket is for `serve` alone.
	commandSocket = "command.sock"
	// yieldRoute asks such a command to hand the root over.
	yieldRoute = "/yield"

	lockRetry = 10 * time.Millisecond
	// pause is the time between the reads of a watch with no daemon behind it,
	// and the head start of a `serve` that was yielded to.
	pause = 500 * time.Millisecond
)

// Work is a command's use of the API. It is called again if its error wraps
// client.ErrUnreachable, so it must be safe to repeat.
type Work = func(context.Context, *client.Client) error

// Change runs work that changes something. If nobody holds the root, it
// recovers the root, converges, and lets go of it again.
func Change(ctx context.Context, dir string, work Work) error {
	return run(ctx, dir, daemon.Once, work)
}

// Read runs work that changes nothing. If nobody holds the root, nothing on
// disk changes either, and a watch ends after its first list.
func Read(ctx context.Context, dir string, work Work) error {
	return run(ctx, dir, daemon.Passive, work)
}

func run(ctx context.Context, dir string, mode daemon.Mode, work Work) error {
	holder := watchHolder(dir)
	warned := false
	for {
		wait := lockRetry
		locked, err := root.Lock(dir, mode != daemon.Passive)
		switch {
		case errors.Is(err, root.ErrLocked):
			err = visitRunning(ctx, holder, work)
		case err == nil, mode == daemon.Passive && errors.Is(err, fs.ErrNotExist):
			wait, err = pause, own(ctx, daemon.Config{Mode: mode, Root: locked, Log: commandLog(mode)}, work)
		}
		if stopped, ok := errors.AsType[*stoppedHolder](err); ok && mode == daemon.Passive {
			if !warned {
				fmt.Fprintf(os.Stderr, "belay: warning: %v\n", stopped)
			}
			warned = true
			wait, err = pause, readUnlocked(ctx, dir, work)
		}
		if !errors.Is(err, client.ErrUnreachable) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
	}
}

// readUnlocked reads a root as its stopped holder has left it.
func readUnlocked(ctx context.Context, dir string, work Work) error {
	unlocked, err := root.Unlocked(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return own(ctx, daemon.Config{Mode: daemon.Passive, Root: unlocked, Log: commandLog(daemon.Passive)}, work)
}

// visitRunning is visit, but ends with a *stoppedHolder if no answer can come.
func visitRunning(ctx context.Context, holder *holderWatch, work Work) error {
	if stopped := holder.stopped(); stopped != nil {
		return stopped
	}
	ctx, cancel := whileHolderRuns(ctx, holder.dir)
	defer cancel(nil)
	err := visit(ctx, holder.dir, work)
	if stopped, ok := errors.AsType[*stoppedHolder](context.Cause(ctx)); ok && err != nil {
		return stopped
	}
	return err
}

// visit runs work against whoever holds the root.
func visit(ctx context.Context, dir string, work Work) error {
	dialAny := func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx, dir, layout.Socket)
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return dial(ctx, dir, commandSocket)
		}
		return conn, err
	}
	conn, err := dialAny(ctx)
	if errors.Is(err, fs.ErrPermission) {
		return errNoPermission(dir)
	}
	if err != nil {
		return errors.Join(client.ErrUnreachable, err) // it is starting, or stopping
	}
	conn.Close()
	c := client.NewWithDialer(dialAny)
	defer c.Close()
	return work(ctx, c)
}

func errNoPermission(dir string) error {
	return errors.New("no permission to use the belay that serves " + dir + "; run this as root, or with sudo")
}

// own runs work against a daemon in this process.
func own(ctx context.Context, config daemon.Config, work Work) (err error) {
	suspending, allowSuspension := deferSuspension()
	unlock := func() {
		if config.Root != nil {
			config.Root.Unlock()
		}
		allowSuspension()
	}
	defer unlock()
	d, err := daemon.Open(ctx, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()

	// Work that a yield cuts short is taken up again, with whoever holds the root then.
	serving, yield := context.WithCancel(d.Context())
	defer yield()
	defer context.AfterFunc(suspending, yield)()
	mux := http.NewServeMux()
	front := newFront(serving, mux)
	defer front.close()
	if config.Mode == daemon.Passive {
		unlock()
		mux.Handle("/", firstAnswerOnly(d.Handler()))
	} else {
		mux.Handle("/", d.Handler())
		mux.HandleFunc("POST "+yieldRoute, func(http.ResponseWriter, *http.Request) { yield() })
		// Without the socket, as on a full disk, other commands just wait their turn.
		_ = front.listen(config.Root.Path, commandSocket)
	}
	c := client.NewWithDialer(front.dial)
	defer c.Close()
	err = work(ctx, c)
	if config.Mode != daemon.Passive && serving.Err() == nil {
		settling, stopSettling := context.WithCancel(ctx)
		defer stopSettling()
		defer context.AfterFunc(suspending, stopSettling)()
		d.Settle(settling)
	}
	if failure := context.Cause(d.Context()); failure != nil {
		return failure
	}
	return err
}

// commandLog shows a command's user only what they would want to act on.
func commandLog(mode daemon.Mode) *slog.Logger {
	if mode == daemon.Passive {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{
		Level: slog.LevelWarn,
		ReplaceAttr: func(groups []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return scrub.Attr(groups, attr)
		},
	}))
}
