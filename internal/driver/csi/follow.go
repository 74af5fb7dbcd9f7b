package csi

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
)

// Nothing signals that a bound socket has begun to listen or that a driver has
// become ready, so a socket that does not answer is tried again and again.
const (
	shortestPause = 2 * time.Millisecond
	longestPause  = time.Second
)

var (
	errReplaced = errors.New("the socket was removed or replaced")
	errHungUp   = errors.New("the driver closed the connection")
)

// follower keeps one directory entry connected. All that can block on the entry
// happens on its goroutines.
type follower struct {
	path    string
	stop    context.CancelFunc
	report  reporter
	secrets *knownSecrets
	pokes   chan struct{}
	// tried is closed once the first attempt has been reported.
	tried     chan struct{}
	markTried func()
	// targets watches where a link leads. It is nil for a plain socket.
	targets *fsnotify.Watcher

	// These belong to the Watcher, under its mutex.
	state  Socket
	plugin *plugin
}

// A reporter is told of a plugin that answers, or of why there is none. When a plugin is
// lost, the report always has its name.
type reporter func(f *follower, name string, p *plugin, cause error)

func follow(ctx context.Context, path string, secrets *knownSecrets, report reporter) *follower {
	f := &follower{
		path: path, secrets: secrets, report: report,
		pokes: make(chan struct{}, 1),
		tried: make(chan struct{}),
		state: Socket{Path: path, Err: "the driver has not answered yet"},
	}
	f.markTried = sync.OnceFunc(func() { close(f.tried) })
	ctx, f.stop = context.WithCancel(ctx)
	go f.run(ctx)
	return f
}

// poke says that the entry may have changed.
func (f *follower) poke() {
	select {
	case f.pokes <- struct{}{}:
	default:
	}
}

func (f *follower) run(ctx context.Context) {
	for pause := shortestPause; ctx.Err() == nil; pause = min(pause+pause/4, longestPause) {
		f.watchTarget(ctx)
		name, err := f.attempt(ctx)
		f.report(f, name, nil, err)
		f.markTried()
		if errors.Is(err, errReplaced) || errors.Is(err, errHungUp) {
			pause = shortestPause
		}
		select {
		case <-ctx.Done():
		case <-f.pokes:
			pause = shortestPause
		case <-time.After(pause):
		}
	}
}

// attempt connects, reports the plugin, and returns when it is lost.
func (f *follower) attempt(ctx context.Context) (name string, err error) {
	conn, err := dial(ctx, f.path, f.secrets)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go f.cancelIfReplaced(ctx, conn.file, cancel)

	p, err := handshake(ctx, f.path, conn.ClientConn)
	if err != nil {
		conn.Close()
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return p.name, err
	}
	f.report(f, p.name, p, nil)
	f.markTried()
	if conn.waitLost(ctx) {
		return p.name, errHungUp
	}
	return p.name, context.Cause(ctx)
}

// cancelIfReplaced notices a new driver that starts while the old one, perhaps
// stuck, still holds the connection.
func (f *follower) cancelIfReplaced(ctx context.Context, dialed os.FileInfo, cancel context.CancelCauseFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.pokes:
		}
		if now, err := os.Stat(f.path); err != nil || !os.SameFile(dialed, now) {
			cancel(errReplaced)
			return
		}
	}
}

// watchTarget watches the directory that a link leads into. Where that fails,
// as it does before the directory is made, the retries still find the socket.
func (f *follower) watchTarget(ctx context.Context) {
	target, err := os.Readlink(f.path)
	if err != nil {
		return
	}
	if resolved, err := filepath.EvalSymlinks(f.path); err == nil {
		target = resolved
	} else if !filepath.IsAbs(target) {
		target = filepath.Join(filepath.Dir(f.path), target)
	}
	if f.targets == nil {
		f.targets, err = fsnotify.NewWatcher()
		if err != nil {
			return
		}
		go f.forward(ctx, f.targets)
	}
	_ = f.targets.Add(filepath.Dir(target))
}

func (f *follower) forward(ctx context.Context, targets *fsnotify.Watcher) {
	defer targets.Close()
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-targets.Events:
			if event.Has(fsnotify.Create | fsnotify.Remove | fsnotify.Rename) {
				f.poke()
			}
		case <-targets.Errors: // whatever was lost, a second look makes up for it
			f.poke()
		}
	}
}
