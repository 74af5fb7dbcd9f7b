package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/belay-storage/belay/api"
)

// CheckOptions says how to check a volume.
type CheckOptions struct {
	// Repair mends what the check finds, after copying the image if there is
	// room, and ends the report of the volume's lost writes.
	Repair bool
}

// CheckVolume checks the filesystem of a disk volume, and returns when that is
// done. The volume must be on the node that is asked, and not in use. The name is
// that of its claim, of the claim that it last had, or its own. Damage is a
// result, not an error.
func (c *Client) CheckVolume(ctx context.Context, namespace, name string, options CheckOptions) (api.Check, error) {
	query := url.Values{"namespace": {namespace}, "name": {name}, "repair": {strconv.FormatBool(options.Repair)}}
	return call[api.Check](ctx, c, request{http.MethodPost, "volumes/check", query, nil})
}
