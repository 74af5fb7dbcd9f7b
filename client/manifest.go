package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/belay-storage/belay/api"
)

// Manifest is the text of one Kubernetes manifest file, which belay translates.
type Manifest struct {
	// Text is YAML or JSON, of any number of objects and at most 4 MiB.
	Text []byte
	// File is what errors and warnings call it. Nothing is read from there.
	File string
	// Namespace, if set, is that of every object, and one that names another is refused.
	Namespace string
}

// ApplyManifest is [Client.Apply] for what a manifest declares. The list's
// warnings name what belay skipped, such as objects of kinds that it does not read.
func (c *Client) ApplyManifest(ctx context.Context, m Manifest, options ApplyOptions) (api.List[api.Change], error) {
	r := m.request("apply")
	r.query.Set("dryRun", strconv.FormatBool(options.DryRun))
	return call[api.List[api.Change]](ctx, c, r)
}

// DeleteManifest is [Client.Delete] for what a manifest declares.
func (c *Client) DeleteManifest(ctx context.Context, m Manifest) (api.List[api.Change], error) {
	return call[api.List[api.Change]](ctx, c, m.request("delete"))
}

func (m Manifest) request(action string) request {
	return request{http.MethodPost, "manifests/" + action, url.Values{"file": {m.File}, "namespace": {m.Namespace}}, m}
}
