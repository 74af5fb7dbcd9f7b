package helper

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/driver/hostpath"
	"github.com/belay-storage/belay/internal/driver/pool"
)

type acceptRequest struct{ Root, Path string }

var accept = query("accept", func(_ callee, _ context.Context, r acceptRequest) ([]api.Acceptance, error) {
	pools, err := pool.Accept(r.Root, r.Path)
	if err != nil {
		return nil, err
	}
	paths, err := hostpath.Accept(r.Root, r.Path)
	return append(pools, paths...), err
})

// Accept is pool.Accept and hostpath.Accept. Repeats at a path that hangs wait behind the first.
func (c *Client) Accept(ctx context.Context, path string) ([]api.Acceptance, error) {
	return accept.ask(ctx, route{client: c, volume: path}, acceptRequest{c.root, path})
}
