package client

import (
	"context"
	"net/http"
	"net/url"
)

// FlushVolume writes out a disk volume that is in use on the node that is asked. Afterwards
// its status shows any write that it has lost. The name is as for [Client.CheckVolume].
// Other volumes are left alone.
func (c *Client) FlushVolume(ctx context.Context, namespace, name string) error {
	query := url.Values{"namespace": {namespace}, "name": {name}}
	_, err := call[struct{}](ctx, c, request{http.MethodPost, "volumes/flush", query, nil})
	return err
}
