// Package dockerplugin is belay's volume plugin for Docker and Podman.
//
// A volume is a claim in the default namespace. While it is mounted, a workload
// of this node uses that claim, and is all the intent that is stored. The callers
// lose, repeat and reuse their Mount and Unmount calls, so a call can keep a
// volume for a short while, and only the kernel's word releases it.
package dockerplugin

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/layout"
	"github.com/belay-storage/belay/internal/root"
)

// DefaultSocket is where Docker looks for a plugin named belay.
const DefaultSocket = "/run/docker/plugins/belay.sock"

const (
	// longCall ends a call before Docker's two minutes do, so that its user is told why.
	longCall = 100 * time.Second
	// shortCall does the same for Podman's five seconds.
	shortCall = 3 * time.Second
	// minGrace is the least time that a container is given to bind its volume.
	minGrace = 10 * time.Second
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
	if err := root.MakeDir(filepath.Join(config.Root, layout.Docker)); err != nil {
		return nil, err
	}
	// Half an audit of grace, or two looks half an audit apart, end within one audit.
	p := &plugin{Config: config, node: identity.Node, leases: newLeases(max(config.Audit/2, minGrace), time.Now)}
	p.found = openPoints(config.Root)
	for name := range p.found {
		p.point(name).plug() // a reboot takes the covers
	}
	if p.catalog, err = openCatalog(filepath.Join(config.Root, catalogFile), identity.Store, config.Log); err != nil {
		return nil, err
	}
	listener, err := listen(ctx, config.Socket)
	if err != nil {
		return nil, fmt.Errorf("serve Docker on %s: %w", config.Socket, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	p.ctx = ctx
	server := p.newServer()
	var running sync.WaitGroup
	running.Go(func() { _ = server.Serve(listener) }) // it ends only with Close
	running.Go(p.keepAuditing)
	config.Log.Info("serving Docker and Podman", "socket", config.Socket)
	return func() {
		_ = server.Close()
		cancel()
		running.Wait()
	}, nil
}

// turns lets one change at a time be made to each volume.
type turns struct {
	// taken maps a name to a channel that closes when its turn ends.
	taken sync.Map
}

// try takes the turn if it is free, and otherwise returns what to wait for.
func (t *turns) try(name string) (done func(), busy <-chan struct{}) {
	ended := make(chan struct{})
	if other, taken := t.taken.LoadOrStore(name, ended); taken {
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
