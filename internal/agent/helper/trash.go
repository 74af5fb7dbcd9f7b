package helper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/driver/trash"
	"github.com/belay-storage/belay/internal/linux/worker"
)

var lookAtTrash = define("look at the trash", func(_ *points.Host, _ context.Context, root string) (trash.State, error) {
	all, _ := pool.AllTrash(root) // a pool that is missing is reported with its volumes
	return all.Look(), nil
})

// LookAtTrash says whether the root's trash needs TendTrash.
func (c *Client) LookAtTrash(ctx context.Context) (trash.State, error) {
	return lookAtTrash.ask(ctx, route{client: c, volume: "trash", repeat: true}, c.root)
}

// Destructions counts the calls that may have changed the trash.
func (c *Client) Destructions() int64 { return c.destructions.Load() }

// Destroyed has a value after such a call, for one receiver.
func (c *Client) Destroyed() <-chan struct{} { return c.destroyed }

func (c *Client) countDestruction() {
	c.destructions.Add(1)
	select {
	case c.destroyed <- struct{}{}:
	default:
	}
}

// tender outlives its parent, so that no command waits for a large deletion.
var tender = worker.Register(worker.Kind{Name: "belay-trash", Run: func(parent *net.UnixConn, args []string) int {
	all, _ := pool.AllTrash(args[0]) // as in lookAtTrash
	if err := all.Tend(context.Background()); err != nil {
		fmt.Fprint(parent, err)
		return 1
	}
	return 0
}})

// TendTrash empties what is due, in a process of its own. The channel gives the outcome,
// and need not be read.
func (c *Client) TendTrash() <-chan error {
	outcome := make(chan error, 1)
	process, err := tender.Start(c.root)
	if err != nil {
		outcome <- err
		return outcome
	}
	go func() {
		defer process.Conn.Close()
		said, _ := io.ReadAll(process.Conn) // its exit status tells whether it failed
		switch state, err := process.Wait(); {
		case len(said) > 0:
			outcome <- errors.New(string(said))
		case err == nil && !state.Success():
			outcome <- fmt.Errorf("its process ended with %v", state)
		default:
			outcome <- err
		}
	}()
	return outcome
}

var watcher = worker.Register(worker.Kind{Name: "belay-room", Run: func(parent *net.UnixConn, args []string) int {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, parent) // it ends when the parent hangs up or dies
	}()
	trash.Watch(ctx, func() trash.Trash {
		all, _ := pool.AllTrash(args[0]) // as in lookAtTrash
		return all
	})
	return 0
}})

// WatchRoom has a root's trash give way whenever one of its disks is nearly full, until the
// context ends. That is done in a process of its own, since a pool may hang.
func WatchRoom(ctx context.Context, root string) error {
	process, err := watcher.Start(root)
	if err != nil {
		return err
	}
	defer process.Conn.Close()
	select {
	case <-ctx.Done():
		return nil
	case <-process.Done():
		return errors.New("the process belay-room has ended")
	}
}
