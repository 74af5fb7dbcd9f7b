// Package helper runs every call that can block on a volume in a process of
// its own: the built-in drivers and the host.
//
// A thread stuck in a filesystem can survive SIGKILL, and its process then
// keeps its file locks. The helper has none of belay's, so belay can always
// exit and start again.
package helper

import (
	"errors"
	"fmt"
	"sync"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/driver/catalog"
)

var errClosed = errors.New("belay is stopping")

// Client makes calls in the helper process. It is safe for concurrent use.
type Client struct {
	root string

	mu      sync.Mutex
	process *process
	closed  bool
}

// New returns a client for a root. The helper starts at the first call, and
// again if it has died; the calls that were in flight then fail.
func New(root string) *Client { return &Client{root: root} }

// Drivers returns the built-in drivers.
func (c *Client) Drivers() []driver.Connected {
	drivers := catalog.Drivers(c.root)
	for i := range drivers {
		drivers[i].Driver = remoteDriver{client: c, name: drivers[i].Info.Name}
	}
	return drivers
}

// Host returns the host.
func (c *Client) Host() node.Host { return remoteHost{c} }

// Close kills the helper, and does not wait for it. All calls fail from now on.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	if c.process != nil {
		c.process.stop(errClosed)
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
