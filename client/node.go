package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/belay-storage/belay/api"
)

// DrainNode has a node release its workloads' volumes, and take no others. An
// empty name is the node that is asked. It returns what to pass to
// [Client.WaitDrained].
func (c *Client) DrainNode(ctx context.Context, name string) (api.Ref, error) {
	return c.nodeRequest(ctx, "drain", url.Values{"name": {name}})
}

// ResumeNode undoes a drain or a fence. An empty name is the node that is asked.
func (c *Client) ResumeNode(ctx context.Context, name string) (api.Ref, error) {
	return c.nodeRequest(ctx, "resume", url.Values{"name": {name}})
}

// FenceNode declares that a node is powered off, and records by as who said so. Its
// volumes are then detached. If it is not off, they may get two writers.
func (c *Client) FenceNode(ctx context.Context, name, by string) (api.Ref, error) {
	return c.nodeRequest(ctx, "fence", url.Values{"name": {name}, "by": {by}})
}

// ForgetNode removes a drained or fenced node, and frees its name.
func (c *Client) ForgetNode(ctx context.Context, name string) (api.Ref, error) {
	return c.nodeRequest(ctx, "forget", url.Values{"name": {name}})
}

// WaitDrained returns once drained or fenced nodes have no volumes left, mounted
// or attached. Progress is as in [Client.WaitReady].
func (c *Client) WaitDrained(ctx context.Context, nodes []api.Ref, progress func(api.Progress)) error {
	return c.wait(ctx, "wait/drained", nodes, progress)
}

// DeclareRestored says that the cluster's store was restored from a backup, or
// lost. Nothing is attached, detached or reclaimed from then until every node
// has reported its holds again or is fenced.
func (c *Client) DeclareRestored(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, request{http.MethodPost, "cluster/restored", nil, nil})
	return err
}

func (c *Client) nodeRequest(ctx context.Context, action string, query url.Values) (api.Ref, error) {
	return call[api.Ref](ctx, c, request{http.MethodPost, "nodes/" + action, query, nil})
}
