package etcd

import (
	"cmp"
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/belay-storage/belay/internal/core/model"
)

const (
	// defaultQuota is that of an etcd which does not say what its own is.
	defaultQuota  = 2 << 30
	statusTimeout = 5 * time.Second
)

// Trim drops all of etcd's history but the latest revisions. It leaves an etcd that
// others use alone, since the history is theirs too.
func (c *Client) Trim(ctx context.Context, keep model.Revision) error {
	found, err := repeat(ctx, c, c.kv.Range, &pb.RangeRequest{Key: []byte(c.prefix), CountOnly: true})
	if err != nil {
		return err
	}
	upTo := model.Revision(found.Header.Revision) - keep
	if upTo <= 0 {
		return nil
	}
	if shared, err := c.Shared(ctx); shared || err != nil {
		return err
	}
	return c.Compact(ctx, upTo)
}

// Fullness returns the greatest part of its quota that a member uses. A member that
// does not answer is left out.
func (c *Client) Fullness(ctx context.Context) float64 {
	var most float64
	for _, endpoint := range c.conn.Endpoints() {
		bounded, cancel := context.WithTimeout(ctx, statusTimeout)
		if status, err := c.conn.Status(bounded, endpoint); err == nil {
			most = max(most, float64(status.DbSizeInUse)/float64(cmp.Or(status.DbSizeQuota, defaultQuota)))
		}
		cancel()
	}
	return most
}
