package helper

import (
	"context"

	"github.com/belay-storage/belay/internal/core/node"
)

var screen = query("screen", callee.Screen)

// Screen is that of host.Host.
func (c *Client) Screen(ctx context.Context, all []node.Expectation) ([]bool, error) {
	return screen.ask(ctx, route{client: c}, all)
}
