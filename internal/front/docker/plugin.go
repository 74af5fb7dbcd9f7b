// Package docker is belay's volume plugin for Docker and Podman.
//
// A volume is a claim in the default namespace. While it is mounted, a workload
// of this node uses that claim. The callers lose, repeat and reuse their Mount and
// Unmount calls, so a Mount keeps a volume only until its container is seen, and
// no volume is released while the kernel shows a user.
package docker

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/durable"
)

// DefaultSocket is where Docker looks for a plugin named belay.
const DefaultSocket = "/run/docker/plugins/belay.sock"

const (
	// longCall ends a call before Docker's two minutes do, so that its user is told why.
	longCall = 100 * time.Second
	// shortCall does the same for Podman's five seconds.
	shortCall = 3 * time.Second
	// minGrace is the least time that a volume is kept for a Mount of unknown outcome.
	minGrace = 10 * time.Second
	// stopTimeout is how long calls in flight may delay an exit. Docker tries for
	// 15 seconds to reach a plugin, which must leave time for a restart.
	stopTimeout = 10 * time.Second
)

// Config says what to serve, and where.
type Config struct {
	Socket, Root string
	// Audit is the longest that a volume stays once no container has it.
	Audit  time.Duration
	Client *client.Client
	Log    *slog.Logger
}

type plugin struct {
	Config
	// ctx outlasts a request, whose caller may give up and ask again.
	ctx     context.Context
	node    string
	catalog *catalog
	leases  *leases
	turns   turns
	// found holds the volumes that had a point at the start.
	found map[string]bool
}

// Start returns once the socket accepts. Stopping leaves every mount as it is.
func Start(ctx context.Context, config Config) (stop func(), err error) {
	identity, err := root.ReadIdentity(config.Root)
	if err != nil {
		return nil, err
	}
	if err := durable.MakeDir(filepath.Join(config.Root, layout.Docker)); err != nil {
		return nil, err
	}
	p := &plugin{Config: config, node: identity.Node}
	p.found = openPoints(config.Root)
	for name := range p.found {
		p.point(name).block() // a reboot takes the covers
	}
	p.catalog, err = openCatalog(filepath.Join(config.Root, catalogFile), identity.Store, config.Log)
	if err != nil {
		return nil, err
	}
	shown := func(name string) bool { return p.point(name).shownAt() != "" }
	// The grace is half an audit, as is the time between the auditor's two checks. So an
	// unused volume is released within one audit.
	p.leases, err = openLeases(filepath.Join(config.Root, leaseFile), max(config.Audit/2, minGrace), shown, config.Log)
	if err != nil {
		return nil, err
	}
	listener, err := listen(ctx, config.Socket)
	if err != nil {
		return nil, fmt.Errorf("serve Docker on %s: %w", config.Socket, err)
	}
	if err := os.WriteFile(config.Socket+rootSuffix, []byte(config.Root), 0o600); err != nil {
		config.Log.Warn("the plugin's socket will not be removed with its root", "error", err)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	p.ctx = ctx
	var auditing sync.WaitGroup
	auditing.Go(p.keepAuditing)
	finish := p.serveOn(listener)
	config.Log.Info("serving Docker and Podman", "socket", config.Socket)
	return func() {
		// A call that is cut short is still answered, with an error.
		defer time.AfterFunc(stopTimeout, cancel).Stop()
		finish()
		cancel()
		auditing.Wait()
	}, nil
}

// serveOn returns a function that waits until every caller has had its answer.
// Docker cannot repeat a call, and http.Server.Shutdown drops those not yet read.
func (p *plugin) serveOn(l *listener) (finish func()) {
	var running sync.WaitGroup
	server := p.newServer()
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			running.Add(1)
		case http.StateClosed:
			running.Done()
		}
	}
	// A call would be lost if it were sent just as an idle connection is closed.
	server.SetKeepAlivesEnabled(false)
	running.Go(func() { _ = server.Serve(l) }) // it ends only with refuse
	return func() {
		l.refuse()
		running.Wait()
	}
}

// turns lets one change at a time be made to each volume.
type turns struct {
	// taken maps a name to a channel that closes when its turn ends.
	taken sync.Map
}

// try takes the turn if it is free, and otherwise returns what to wait for.
func (t *turns) try(name string) (done func(), busy <-chan struct{}) {
	ended := make(chan struct{})
	other, taken := t.taken.LoadOrStore(name, ended)
	if taken {
		return nil, other.(chan struct{})
	}
	return func() {
		t.taken.Delete(name)
		close(ended)
	}, nil
}

func (t *turns) take(ctx context.Context, name string, work func() error) error {
	for {
		done, busy := t.try(name)
		if done != nil {
			defer done()
			return work()
		}
		select {
		case <-busy:
		case <-ctx.Done():
			return fmt.Errorf("an earlier request for it has not ended; try again: %w", ctx.Err())
		}
	}
}
