package helper

import "context"

var ping = command("ping", func(callee, context.Context, none) error { return nil })

// Ping returns once the helper has answered or died, and at once if none runs.
// No stuck volume holds it up.
func (c *Client) Ping(ctx context.Context) {
	c.mu.Lock()
	started := c.process != nil && c.process.life.Err() == nil
	c.mu.Unlock()
	if started {
		_ = ping.do(ctx, route{client: c}, none{}) // the next call replaces one that has died
	}
}
