package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/belay-storage/belay/api"
)

// Trash reads the destroyed volumes that can be brought back, from every node that is
// running. A query's name may also be that of a claim.
func (c *Client) Trash() Collection[api.Trash] { return Collection[api.Trash]{c, api.KindTrash} }

// DestroyVolumeNow is [Client.DestroyVolume] without the trash. The name may also be
// that of something which is in the trash already.
func (c *Client) DestroyVolumeNow(ctx context.Context, namespace, name string) ([]api.Ref, error) {
	query := url.Values{"namespace": {namespace}, "name": {name}, "now": {"true"}}
	list, err := call[api.List[api.Ref]](ctx, c, request{http.MethodPost, "volumes/destroy", query, nil})
	return list.Items, err
}

// Destruction says whether the data could be brought back after [Client.DestroyVolume]
// or, with now, after [Client.DestroyVolumeNow]. It changes nothing.
func (c *Client) Destruction(ctx context.Context, namespace, name string, now bool) (api.Destruction, error) {
	query := url.Values{"namespace": {namespace}, "name": {name}, "now": {strconv.FormatBool(now)}}
	return call[api.Destruction](ctx, c, request{http.MethodGet, "volumes/destruction", query, nil})
}

// UndeleteVolume brings a volume back from the trash, with its claim. The name is the
// claim's, the volume's, or the UID of an [api.Trash]. If as is not empty, the claim gets
// that name. Pass [api.RefsOf] the result to [Client.WaitReady].
func (c *Client) UndeleteVolume(ctx context.Context, namespace, name, as string) ([]api.Change, error) {
	query := url.Values{"namespace": {namespace}, "name": {name}, "as": {as}}
	list, err := call[api.List[api.Change]](ctx, c, request{http.MethodPost, "volumes/undelete", query, nil})
	return list.Items, err
}

// ProtectVolume keeps anything from destroying a volume's data. The name is as for
// [Client.DestroyVolume]. [Client.WaitReady] on the volume in the result returns once
// the protection would outlast the loss of the store.
func (c *Client) ProtectVolume(ctx context.Context, namespace, name string) ([]api.Change, error) {
	return volumeRequest[api.Change](ctx, c, "protect", namespace, name)
}

// UnprotectVolume undoes [Client.ProtectVolume], and the annotation belay/protect.
func (c *Client) UnprotectVolume(ctx context.Context, namespace, name string) ([]api.Change, error) {
	return volumeRequest[api.Change](ctx, c, "unprotect", namespace, name)
}
