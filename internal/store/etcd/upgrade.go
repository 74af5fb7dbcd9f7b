package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/belay-storage/belay/internal/core/model"
)

// maintenanceTimeout bounds a compaction, and the rewriting of one member's file.
const maintenanceTimeout = 5 * time.Minute

// Entered returns the revision at which each node that is present became so.
func (c *Client) Entered(ctx context.Context) (map[string]model.Revision, error) {
	entries, _, err := c.keys(presentPrefix).List(ctx, "")
	entered := make(map[string]model.Revision, len(entries))
	for _, entry := range entries {
		entered[entry.Key] = entry.Revision
	}
	return entered, err
}

// Evict ends a node's presence, so that it has to check the store again.
func (c *Client) Evict(ctx context.Context, node string) error {
	found, err := repeat(ctx, c, c.kv.Range, &pb.RangeRequest{Key: []byte(c.prefix + presentPrefix + node)})
	if err != nil || len(found.Kvs) == 0 {
		return err
	}
	return c.revoke(ctx, found.Kvs[0].Lease)
}

// Shared reports whether etcd has keys that are not this cluster's, or may have.
func (c *Client) Shared(ctx context.Context) (bool, error) {
	const first, noEnd = "\x00", "\x00"
	for _, others := range []span{{first, c.prefix}, {clientv3.GetPrefixRangeEnd(c.prefix), noEnd}} {
		found, err := repeat(ctx, c, c.kv.Range, &pb.RangeRequest{Key: []byte(others.start), RangeEnd: []byte(others.end), CountOnly: true})
		switch {
		case errors.Is(err, rpctypes.ErrPermissionDenied):
			return true, nil
		case err != nil:
			return false, err
		case found.Count > 0:
			return true, nil
		}
	}
	return false, nil
}

// Remembers reports whether etcd's history reaches back to before a revision.
func (c *Client) Remembers(ctx context.Context, revision model.Revision) (bool, error) {
	_, err := repeat(ctx, c, c.kv.Range, &pb.RangeRequest{Key: []byte(c.prefix), Revision: int64(revision) - 1})
	if errors.Is(err, rpctypes.ErrCompacted) {
		return false, nil
	}
	return err == nil, err
}

// Compact drops etcd's history up to a revision.
func (c *Client) Compact(ctx context.Context, revision model.Revision) error {
	bounded, cancel := context.WithTimeout(ctx, maintenanceTimeout)
	defer cancel()
	_, err := c.kv.Compact(bounded, &pb.CompactionRequest{Revision: int64(revision), Physical: true})
	if errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
		return nil
	}
	return c.explain(ctx, err)
}

// Defragment has each member in turn rewrite its file. Until then what was
// compacted is still in that file, and in any backup of it.
func (c *Client) Defragment(ctx context.Context) error {
	var errs []error
	for _, endpoint := range c.conn.Endpoints() {
		bounded, cancel := context.WithTimeout(ctx, maintenanceTimeout)
		if _, err := c.conn.Defragment(bounded, endpoint); err != nil {
			errs = append(errs, fmt.Errorf("etcd at %s: %w", endpoint, err))
		}
		cancel()
	}
	return errors.Join(errs...)
}
