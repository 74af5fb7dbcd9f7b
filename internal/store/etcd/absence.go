package etcd

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

var (
	// ErrPresent is a node that has a lease, which may be that of a process that has died.
	ErrPresent = errors.New("it has a lease")
	// ErrAlive is a node that was seen to renew its lease.
	ErrAlive = errors.New("it is renewing its lease")
)

// WhileAbsent returns the store with commits that fail, with ErrPresent, while
// a node has a lease. The lease is tested in the commit's own transaction.
func (c *Client) WhileAbsent(node string) store.Store { return whileAbsent{c.Store(), c, node} }

type whileAbsent struct {
	store.Store
	client *Client
	node   string
}

func (s whileAbsent) Commit(ctx context.Context, txn store.Txn) (model.Revision, error) {
	all, presence := s.client.keys(""), presentPrefix+s.node
	guarded := store.Txn{If: map[string]model.Revision{presence: 0}, Put: map[string][]byte{}}
	for key, revision := range txn.If {
		guarded.If[statePrefix+key] = revision
	}
	for key, value := range txn.Put {
		guarded.Put[statePrefix+key] = value
	}
	revision, err := all.Commit(ctx, guarded)
	if !errors.Is(err, store.ErrConflict) {
		return revision, err
	}
	switch entry, err := all.Get(ctx, presence); {
	case err != nil:
		return 0, refused(err)
	case entry.Revision != 0:
		return 0, refused(ErrPresent)
	default:
		return 0, store.ErrConflict
	}
}

// leasePoll is the time between two looks at a lease, whose renewal raises no event.
const leasePoll = 200 * time.Millisecond

// Outwait returns once a node has no lease, or with ErrAlive once it has renewed it.
func (c *Client) Outwait(ctx context.Context, node string) error {
	var (
		lease int64
		term  uint64
		// latest is when the lease has certainly run out, unless it is renewed.
		latest time.Time
	)
	for {
		found, err := repeat(ctx, c, c.kv.Range, &pb.RangeRequest{Key: []byte(c.prefix + presentPrefix + node)})
		if err != nil || len(found.Kvs) == 0 {
			return err
		}
		asked := time.Now()
		left, err := repeat(ctx, c, c.leases.LeaseTimeToLive, &pb.LeaseTimeToLiveRequest{ID: found.Kvs[0].Lease})
		if err != nil {
			return err
		}
		// etcd rounds down to whole seconds, and its clock is not this one.
		const rounding, slack = time.Second, 500 * time.Millisecond
		remaining := time.Duration(min(left.TTL, maxTTL)) * time.Second
		switch end := time.Now().Add(remaining + rounding + slack); {
		// A new leader of etcd gives every lease its whole time again, and more.
		case found.Kvs[0].Lease != lease || left.Header.GetRaftTerm() != term || left.TTL > left.GrantedTTL:
			lease, term, latest = found.Kvs[0].Lease, left.Header.GetRaftTerm(), end
		case remaining > 0 && asked.Add(remaining).After(latest):
			return ErrAlive
		case left.TTL >= 0 && end.Before(latest):
			latest = end
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(leasePoll):
		}
	}
}

// maxTTL, in seconds, keeps the "for ever" of a member that does not lead yet from overflowing.
const maxTTL = 1 << 30
