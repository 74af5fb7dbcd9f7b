package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/belay-storage/belay/api"
)

// Query picks objects of one kind.
type Query struct {
	// Namespace is empty for all. Kinds without namespaces ignore it.
	Namespace string
	// Name is empty for all. With a name, objects come with their events.
	Name string
	// Usage has List measure how full each claim or volume is, which can take a
	// second. Other kinds, and Watch, refuse it.
	Usage bool
}

// Collection reads the objects of one kind.
type Collection[T any] struct {
	client *Client
	kind   api.Kind
}

// List returns the objects, sorted by namespace and name. A name that matches
// none is [api.CodeNotFound].
func (c Collection[T]) List(ctx context.Context, q Query) (api.List[T], error) {
	return call[api.List[T]](ctx, c.client, c.request(q))
}

// Watch calls fn with the whole list, at once and whenever it differs, until
// the context ends or the connection is lost. Changes that come faster than fn
// takes them are merged. A name that matches nothing gives an empty list.
func (c Collection[T]) Watch(ctx context.Context, q Query, fn func(api.List[T])) error {
	r := c.request(q)
	r.query.Set("watch", "true")
	return stream(ctx, c.client, r, func(list api.List[T]) bool {
		fn(list)
		return true
	})
}

func (c Collection[T]) request(q Query) request {
	query := url.Values{"namespace": {q.Namespace}, "name": {q.Name}}
	if q.Usage {
		query.Set("usage", "true")
	}
	return request{http.MethodGet, c.kind.Plural(), query, nil}
}

// Workloads reads workloads. Mounts that belong to no known workload are listed too, as
// unknown.
func (c *Client) Workloads() Collection[api.Workload] {
	return Collection[api.Workload]{c, api.KindWorkload}
}

// Claims reads claims.
func (c *Client) Claims() Collection[api.Claim] { return Collection[api.Claim]{c, api.KindClaim} }

// Volumes reads persistent volumes.
func (c *Client) Volumes() Collection[api.Volume] { return Collection[api.Volume]{c, api.KindVolume} }

// Classes reads classes, including the built-in ones.
func (c *Client) Classes() Collection[api.Class] { return Collection[api.Class]{c, api.KindClass} }

// Drivers reads the drivers that have settings or that the node knows of.
func (c *Client) Drivers() Collection[api.Driver] { return Collection[api.Driver]{c, api.KindDriver} }

// Secrets reads secrets. They have their keys and no values.
func (c *Client) Secrets() Collection[api.Data] { return Collection[api.Data]{c, api.KindSecret} }

// ConfigMaps reads config maps.
func (c *Client) ConfigMaps() Collection[api.Data] { return Collection[api.Data]{c, api.KindConfigMap} }

// Attachments reads attachments.
func (c *Client) Attachments() Collection[api.Attachment] {
	return Collection[api.Attachment]{c, api.KindAttachment}
}

// Nodes reads nodes.
func (c *Client) Nodes() Collection[api.Node] { return Collection[api.Node]{c, api.KindNode} }
