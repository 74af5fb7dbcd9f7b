package client

import (
	"context"
	"net/http"

	"github.com/belay-storage/belay/api"
)

// Pools says how full each pool of each node is. The node that is asked measures
// its own, which can take a second. The others' are as they last reported them.
func (c *Client) Pools(ctx context.Context) (api.List[api.Pool], error) {
	return call[api.List[api.Pool]](ctx, c, request{http.MethodGet, "pools", nil, nil})
}
