// Package csi finds CSI drivers by their sockets, and puts each behind
// driver.Driver.
package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/belay-storage/belay/internal/core/driver"
)

// settleTimeout is how long Settled waits for a socket that says nothing.
const settleTimeout = 2 * time.Second

// Socket is the state of one entry of the watched directory.
type Socket struct {
	Path string `json:"path"`
	// Driver is the name that the socket gave, if it got that far.
	Driver string `json:"driver,omitempty"`
	// Err says why the socket, or one of its services, is not in use.
	Err string `json:"error,omitempty"`
}

// Watcher keeps a connection to each driver in a directory.
type Watcher struct {
	dir     string
	log     *slog.Logger
	changed func(string, *driver.Connected)
	stop    context.CancelFunc
	settled chan struct{}
	secrets knownSecrets

	// announcing serializes changed. It is apart from mu so that changed may
	// call Sockets.
	announcing sync.Mutex
	announced  map[string]client
	closed     bool

	mu        sync.Mutex
	followers map[string]*follower
	// misnamed has the sockets and links that are not followed, because of their names.
	misnamed []Socket
	// plugins are the sockets that answer, in the order in which they first did.
	plugins []*plugin
}

// Watch follows the sockets named *.sock in dir, and links to them, without
// waiting for any. It calls changed, one call at a time, when a driver connects
// or gains or loses a service, and with a nil d when the driver is gone. No error of a
// driver shows one of the secrets.
func Watch(dir string, log *slog.Logger, secrets SecretValues, changed func(name string, d *driver.Connected)) (*Watcher, error) {
	events, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch %s for drivers: %w; check the sysctl fs.inotify.max_user_instances", dir, err)
	}
	ctx, stop := context.WithCancel(context.Background())
	w := &Watcher{
		dir: filepath.Clean(dir), log: log, changed: changed, stop: stop,
		secrets:   knownSecrets{lookup: secrets},
		settled:   make(chan struct{}),
		announced: map[string]client{},
		followers: map[string]*follower{},
	}
	first, err := w.scan(ctx, events)
	if err != nil {
		stop()
		return nil, errors.Join(fmt.Errorf("watch %s for drivers: %w", dir, err), events.Close())
	}
	go w.settle(ctx, first)
	go w.run(ctx, events)
	return w, nil
}

// Settled is closed once each socket that was there at the start has been tried,
// and changed has been told of those that answered.
func (w *Watcher) Settled() <-chan struct{} { return w.settled }

// Sockets lists every socket by path, whether or not it answers.
func (w *Watcher) Sockets() []Socket {
	w.mu.Lock()
	defer w.mu.Unlock()
	sockets := slices.Clone(w.misnamed)
	for _, f := range w.followers {
		socket := f.state
		if f.plugin != nil {
			socket.Err = w.merge(f.plugin.name).overrules(f.plugin)
		}
		sockets = append(sockets, socket)
	}
	slices.SortFunc(sockets, func(a, b Socket) int { return cmp.Compare(a.Path, b.Path) })
	return sockets
}

// Close drops every connection. Once it returns, changed is not called again;
// so changed must not call it.
func (w *Watcher) Close() {
	w.announcing.Lock()
	defer w.announcing.Unlock()
	w.closed = true
	w.stop()
}

func (w *Watcher) settle(ctx context.Context, first []*follower) {
	defer close(w.settled)
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	for _, f := range first {
		select {
		case <-f.tried:
		case <-ctx.Done():
		}
	}
}

func (w *Watcher) run(ctx context.Context, events *fsnotify.Watcher) {
	defer events.Close()
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-events.Events:
			if event.Has(fsnotify.Write) && !isSocketName(event.Name) {
				continue
			}
		case err := <-events.Errors:
			w.log.Debug("events were lost; looking for drivers again", "dir", w.dir, "error", err)
		case <-retry:
		}
		_, err := w.scan(ctx, events)
		switch {
		case err == nil:
			retry = nil
		case retry == nil:
			w.log.Warn("cannot look for new drivers", "dir", w.dir, "error", err)
			fallthrough
		default:
			retry = time.After(longestPause)
		}
	}
}

func isSocketName(name string) bool { return strings.HasSuffix(name, ".sock") }

// scan matches the followers to the directory, and returns the new ones. It
// reads names only, since a link may lead to a filesystem that hangs.
func (w *Watcher) scan(ctx context.Context, events *fsnotify.Watcher) ([]*follower, error) {
	// The directory may have been replaced since the last scan.
	if err := events.Add(w.dir); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(w.dir)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	var added []*follower
	present := map[string]*follower{}
	for _, entry := range entries {
		path := filepath.Join(w.dir, entry.Name())
		if !isSocketName(path) {
			continue
		}
		f := w.followers[path]
		if f == nil {
			f = follow(ctx, path, &w.secrets, w.report)
			added = append(added, f)
		} else {
			f.poke()
		}
		present[path] = f
	}
	for path, f := range w.followers {
		if present[path] == nil {
			f.stop()
		}
	}
	w.followers = present
	w.noteMisnamed(entries)
	return added, nil
}

// noteMisnamed reports what looks like a driver's socket and is not followed.
func (w *Watcher) noteMisnamed(entries []fs.DirEntry) {
	var misnamed []Socket
	for _, entry := range entries {
		if entry.Type()&(fs.ModeSocket|fs.ModeSymlink) == 0 || isSocketName(entry.Name()) || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		socket := Socket{Path: filepath.Join(w.dir, entry.Name()), Err: "belay uses only sockets whose names end in .sock; rename it"}
		if !slices.Contains(w.misnamed, socket) {
			w.log.Warn("a socket in the drivers directory is not used", "socket", socket.Path, "error", socket.Err)
		}
		misnamed = append(misnamed, socket)
	}
	w.misnamed = misnamed
}

// report takes a follower's news: a plugin that answers, or why there is none.
func (w *Watcher) report(f *follower, name string, p *plugin, cause error) {
	w.announcing.Lock()
	defer w.announcing.Unlock()
	if w.closed {
		return
	}
	state := Socket{Path: f.path, Driver: name}
	if cause != nil {
		state.Err = cause.Error()
	}

	w.mu.Lock()
	was, old := f.state, f.plugin
	f.state, f.plugin = state, p
	w.plugins = slices.DeleteFunc(w.plugins, func(other *plugin) bool { return other == old })
	if p != nil {
		w.plugins = append(w.plugins, p)
	}
	merged := w.merge(name)
	w.mu.Unlock()

	switch {
	case p != nil && merged.overrules(p) != "":
		w.log.Warn("two sockets offer one driver", "socket", f.path, "driver", name, "error", merged.overrules(p))
	case p != nil:
		w.log.Debug("driver socket answers", "socket", f.path, "driver", name)
	case state != was:
		w.log.Debug("driver socket does not answer", "socket", f.path, "error", cause)
	}
	switch merged {
	case w.announced[name]:
	case client{}:
		delete(w.announced, name)
		w.changed(name, nil)
	default:
		w.announced[name] = merged
		w.changed(name, &driver.Connected{Info: merged.info(), Driver: merged})
	}
}

// merge takes each of a driver's services from the first socket to offer it.
func (w *Watcher) merge(name string) client {
	var c client
	for _, p := range w.plugins {
		if p.name != name {
			continue
		}
		if c.node == nil && p.node != nil {
			c.node = p
		}
		if c.controller == nil && p.controller != nil {
			c.controller = p
		}
	}
	return c
}

// overrules says which of p's services are ignored because another socket offered them
// first.
func (c client) overrules(p *plugin) string {
	var taken []string
	if p.node != nil && c.node != p {
		taken = append(taken, c.node.path+" already offers its node service")
	}
	if p.controller != nil && c.controller != p {
		taken = append(taken, c.controller.path+" already offers its controller service")
	}
	if taken == nil {
		return ""
	}
	return strings.Join(taken, ", and ") + "; remove one of the sockets"
}
