package helper

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/driver/hostpath"
)

type acceptRequest struct{ Root, Path string }

var accept = query("accept", func(_ callee, _ context.Context, r acceptRequest) ([]api.Acceptance, error) {
	return hostpath.Accept(r.Root, r.Path)
})

// Accept is hostpath.Accept. Repeats at a path that hangs wait behind the first.
func (c *Client) Accept(ctx context.Context, path string) ([]api.Acceptance, error) {
	return accept.ask(ctx, route{client: c, volume: path}, acceptRequest{c.root, path})
}
