package helper

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/driver/hostpath"
)

type acceptRequest struct{ Root, Path string }

var accept = query("accept", func(_ callee, _ context.Context, r acceptRequest) ([]api.Acceptance, error) {
	pool, err := root.AcceptPool(r.Root, r.Path)
	if err != nil {
		return nil, err
	}
	paths, err := hostpath.Accept(r.Root, r.Path)
	return append(pool, paths...), err
})

// Accept is root.AcceptPool and hostpath.Accept. Repeats at a path that hangs wait behind the first.
func (c *Client) Accept(ctx context.Context, path string) ([]api.Acceptance, error) {
	return accept.ask(ctx, route{client: c, volume: path}, acceptRequest{c.root, path})
}
