package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/belay-storage/belay/api"
)

// RenameVolume gives an idle claim, or retained data, a new claim name in its
// namespace. The old name is as for [Client.DestroyVolume], and the new one must lead
// to no data. Once it is done, a repeated call fails with [api.CodeNotFound].
func (c *Client) RenameVolume(ctx context.Context, namespace, name, newName string) ([]api.Change, error) {
	query := url.Values{"namespace": {namespace}, "name": {name}, "to": {newName}}
	list, err := call[api.List[api.Change]](ctx, c, request{http.MethodPost, "volumes/rename", query, nil})
	return list.Items, err
}
