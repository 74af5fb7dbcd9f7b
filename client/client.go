// Package client speaks to a running `belay serve`: HTTP and JSON over the Unix
// socket in its root, which only root, or whoever owns it, can open.
//
// A refusal is an [*api.Error]. A connection that cannot be made, or is lost,
// is an [ErrUnreachable], and every request is safe to repeat after it. The
// client repeats none itself. If the context ends, the error is the context's.
package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/belay-storage/belay/api"
)

// ApplyOptions changes what [Client.Apply] does.
type ApplyOptions struct {
	// DryRun checks the objects and says what would change, but stores nothing.
	DryRun bool
}

// Apply stores all of the objects or none. It does not wait for their volumes.
func (c *Client) Apply(ctx context.Context, objects api.Objects, options ApplyOptions) ([]api.Change, error) {
	query := url.Values{"dryRun": {strconv.FormatBool(options.DryRun)}}
	changes, err := call[api.List[api.Change]](ctx, c, request{http.MethodPost, "apply", query, objects})
	return changes.Items, err
}

// Delete marks all of the objects or none. Each goes once nothing uses it. One
// that does not exist is reported as [api.Missing], and is not an error.
func (c *Client) Delete(ctx context.Context, refs ...api.Ref) ([]api.Change, error) {
	changes, err := call[api.List[api.Change]](ctx, c, request{http.MethodPost, "delete", nil, api.List[api.Ref]{Items: refs}})
	return changes.Items, err
}

// WaitReady returns once the workloads are ready, the claims are bound or lack
// only a workload, and the secrets and config maps show in their volumes. It
// fails if one of the objects is deleted. Progress, which may be nil, is called
// at once and after each change.
func (c *Client) WaitReady(ctx context.Context, refs []api.Ref, progress func(api.Progress)) error {
	return c.wait(ctx, "wait/ready", refs, progress)
}

// WaitGone returns once the objects no longer exist. Progress is as in
// [Client.WaitReady].
func (c *Client) WaitGone(ctx context.Context, refs []api.Ref, progress func(api.Progress)) error {
	return c.wait(ctx, "wait/gone", refs, progress)
}

func (c *Client) wait(ctx context.Context, route string, refs []api.Ref, progress func(api.Progress)) error {
	return stream(ctx, c, request{http.MethodPost, route, nil, api.List[api.Ref]{Items: refs}}, func(p api.Progress) bool {
		if progress != nil {
			progress(p)
		}
		return len(p.Pending) > 0
	})
}

// Path says where a workload's volume is on the host. It fails with
// [api.CodeNotReady] unless the kernel shows the volume there just now.
func (c *Client) Path(ctx context.Context, workload api.Ref, volume string) (api.WorkloadVolumeStatus, error) {
	query := url.Values{"namespace": {workload.Namespace}, "workload": {workload.Name}, "volume": {volume}}
	return call[api.WorkloadVolumeStatus](ctx, c, request{http.MethodGet, "path", query, nil})
}
