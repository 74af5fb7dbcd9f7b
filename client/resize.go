package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/belay-storage/belay/api"
)

// ResizeVolume asks for a claim's volume to have that many bytes, also while it is in
// use. It refuses a smaller size, and is safe to repeat. The claim's manifest still
// applies afterwards, and shrinks nothing. Pass [api.RefsOf] the result to
// [Client.WaitGrown], which also reports a driver's refusal.
func (c *Client) ResizeVolume(ctx context.Context, namespace, name string, size int64) ([]api.Change, error) {
	query := url.Values{"namespace": {namespace}, "name": {name}, "size": {strconv.FormatInt(size, 10)}}
	list, err := call[api.List[api.Change]](ctx, c, request{http.MethodPost, "volumes/resize", query, nil})
	return list.Items, err
}

// WaitGrown returns once each claim's volume has the size that the claim asks for,
// wherever it is mounted. It fails with [api.CodeConflict] if the growth has failed, or
// is deferred until the volume is next mounted. Progress is as in [Client.WaitReady].
func (c *Client) WaitGrown(ctx context.Context, claims []api.Ref, progress func(api.Progress)) error {
	return c.wait(ctx, "wait/grown", claims, progress)
}
