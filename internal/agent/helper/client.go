// Package helper runs every call that can block on a volume in a process of
// its own: the built-in drivers and the host.
//
// A thread stuck in a filesystem can survive SIGKILL, and its process then
// keeps its file locks. The helper has none of belay's, so belay can always
// exit and start again.
package helper

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/core/driver"
)

var errClosed = errors.New("belay is stopping")

// Client makes calls in the helper process. It is safe for concurrent use.
type Client struct {
	root    string
	builtIn map[string]driver.Driver

	destructions atomic.Int64
	destroyed    chan struct{}

	mu      sync.Mutex
	process *process
	closed  bool
}

// New returns a client for a root. The helper starts at the first call, and
// again if it has died; the calls that were in flight then fail.
func New(root string) *Client {
	return &Client{root: root, builtIn: builtIn(root), destroyed: make(chan struct{}, 1)}
}

// Close kills the helper, and does not wait for it. All calls fail from now on.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	if c.process != nil {
		c.process.stop(errClosed)
	}
}

var ping = defineCommand("ping", func(*points.Host, context.Context, driver.None) error { return nil })

// Ping returns once the helper has answered or died, and at once if none runs.
// No stuck volume holds it up.
func (c *Client) Ping(ctx context.Context) {
	c.mu.Lock()
	started := c.process != nil && c.process.life.Err() == nil
	c.mu.Unlock()
	if started {
		_ = ping.do(ctx, route{client: c}, driver.None{}) // the next call replaces a helper that has died
	}
}

func (c *Client) running() (*process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errClosed
	}
	if c.process == nil || c.process.life.Err() != nil {
		started, err := start(c.root)
		if err != nil {
			return nil, fmt.Errorf("start the helper process: %w", err)
		}
		c.process = started
	}
	return c.process, nil
}
