package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// DefaultTTL is how long a presence outlives its node, unless Enter is told otherwise.
const DefaultTTL = 10 * time.Second

// ErrNameTaken is a node name under which another root is present.
var ErrNameTaken = errors.New("another root is running under that name")

var (
	errLeaseLost = errors.New("this node's lease in etcd is lost")
	errLeft      = errors.New("this node has left the cluster")
)

// Presence is a node's sign of life: a lease, and all the keys under it.
type Presence struct {
	client *Client
	node   string
	lease  int64
	ctx    context.Context
	end    context.CancelCauseFunc

	renewals chan model.Revision

	// notesMu is held while a publisher writes. authors says which wrote each note last.
	notesMu sync.Mutex
	authors map[string]*Publisher
}

// SetLife names this boot and directory of the client's root. The root's lock
// keeps the processes of one life apart, so they may take each other's place.
func (c *Client) SetLife(life string) { c.life = life }

// CheckVacant fails as Enter would, and changes nothing.
func (c *Client) CheckVacant(ctx context.Context, node, root string) error {
	_, err := c.ownLease(ctx, node, root)
	return err
}

// ownLease returns the lease that this life has for a node, or zero if there is none.
func (c *Client) ownLease(ctx context.Context, node, root string) (int64, error) {
	found, err := repeat(ctx, c, c.kv.Range, &pb.RangeRequest{Key: []byte(c.prefix + presentPrefix + node)})
	if err != nil || len(found.Kvs) == 0 {
		return 0, err
	}
	switch holder, life, _ := strings.Cut(string(found.Kvs[0].Value), "\n"); {
	case holder != root:
		return 0, fmt.Errorf("node %s: %w (its ID is %s); stop it, or choose another name", node, ErrNameTaken, holder)
	case life != c.life:
		return 0, fmt.Errorf("node %s: %w", node, ErrPresent)
	default:
		return found.Kvs[0].Lease, nil
	}
}

// Enter makes a node present, in place of any earlier process of the same life.
// It is ErrPresent while the root has a lease from another life.
// The ttl is rounded up to whole seconds, and etcd may raise it to its minimum.
// The presence outlives ctx.
func (c *Client) Enter(ctx context.Context, node, root string, ttl time.Duration) (*Presence, error) {
	if node == "" || strings.Contains(node, "/") || root == "" || ttl < 0 {
		return nil, fmt.Errorf("node %q of root %q with lease time %v: it needs a name without a slash, a root, and a time that is not negative", node, root, ttl)
	}
	earlierLease, err := c.ownLease(ctx, node, root)
	if err != nil {
		return nil, err
	}
	asked := time.Now()
	seconds := (cmp.Or(ttl, DefaultTTL) + time.Second - 1) / time.Second
	granted, err := repeat(ctx, c, c.leases.LeaseGrant, &pb.LeaseGrantRequest{TTL: int64(seconds)})
	if err != nil {
		return nil, err
	}
	p := &Presence{client: c, node: node, lease: granted.ID, renewals: make(chan model.Revision, 1), authors: map[string]*Publisher{}}
	p.ctx, p.end = context.WithCancelCause(c.conn.Ctx())
	go p.keepAlive(asked, time.Duration(granted.TTL)*time.Second)

	// The key moves before the earlier lease goes, so the node is never seen absent.
	err = p.takeName(ctx, c.prefix+presentPrefix+node, root+"\n"+c.life)
	if err == nil && earlierLease != 0 {
		err = c.revoke(ctx, earlierLease)
	}
	if err != nil {
		_ = p.Close() // failing that, the lease runs out
		return nil, err
	}
	return p, nil
}

// takeName writes the key if it is this holder's or nobody's.
func (p *Presence) takeName(ctx context.Context, key, holder string) error {
	put := []*pb.RequestOp{putOp(key, []byte(holder), p.lease)}
	ifAbsent := &pb.TxnRequest{Compare: []*pb.Compare{unchanged(key, 0)}, Success: put}
	response, err := p.client.write(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(key), Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: []byte(holder)}}},
		Success: put,
		Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: ifAbsent}}},
	})
	if err == nil && !response.Succeeded && !response.Responses[0].GetResponseTxn().Succeeded {
		return fmt.Errorf("node %s: %w", p.node, ErrPresent)
	}
	return err
}

// keepAlive counts the lease's time from when a renewal was asked for, not from
// the answer, so the presence ends here no later than it does in etcd.
func (p *Presence) keepAlive(renewed time.Time, ttl time.Duration) {
	expiry := time.AfterFunc(time.Until(renewed.Add(ttl)), func() {
		p.end(fmt.Errorf("%w: etcd at %s did not renew it within %v", errLeaseLost, p.client.endpoints, ttl))
	})
	defer expiry.Stop()
	for pause(p.ctx) {
		select {
		case <-p.ctx.Done():
			return
		case <-time.After(time.Until(renewed.Add(ttl / 3))):
		}
		asked := time.Now()
		switch response, err := p.renew(ttl / 4); {
		case err != nil:
		case response.TTL <= 0:
			p.end(errLeaseLost)
		default:
			renewed = asked
			expiry.Reset(time.Until(renewed.Add(ttl)))
			select {
			case p.renewals <- model.Revision(response.Header.GetRevision()):
			default:
			}
		}
	}
}

// renew uses a new stream each time, which goes to the next member.
func (p *Presence) renew(timeout time.Duration) (*pb.LeaseKeepAliveResponse, error) {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(p.ctx), timeout)
	defer cancel()
	rpc, err := p.client.leases.LeaseKeepAlive(ctx)
	if err != nil {
		return nil, err
	}
	if err := rpc.Send(&pb.LeaseKeepAliveRequest{ID: p.lease}); err != nil {
		return nil, err
	}
	return rpc.Recv()
}

// Renewals gives etcd's revision as the lease is renewed. It is how a node that
// watches little knows how far the whole store has come.
func (p *Presence) Renewals() <-chan model.Revision { return p.renewals }

// Done closes when the lease is lost, or can no longer be known to be alive.
func (p *Presence) Done() <-chan struct{} { return p.ctx.Done() }

// Err says why Done is closed, and is nil until then.
func (p *Presence) Err() error { return context.Cause(p.ctx) }

// Close revokes the lease. If that fails, within a second, the lease runs out by itself.
func (p *Presence) Close() error {
	p.end(errLeft)
	ctx, cancel := context.WithTimeout(context.Background(), partingTimeout)
	defer cancel()
	return p.client.revoke(ctx, p.lease)
}

func (c *Client) revoke(ctx context.Context, lease int64) error {
	_, err := repeat(ctx, c, c.leases.LeaseRevoke, &pb.LeaseRevokeRequest{ID: lease})
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return nil
	}
	return err
}

// Present returns the nodes that are present.
func (c *Client) Present(ctx context.Context) (map[string]bool, error) {
	entries, _, err := c.keys(presentPrefix).List(ctx, "")
	if err != nil {
		return nil, err
	}
	return nodesOf(entries), nil
}

func nodesOf(entries []store.Entry) map[string]bool {
	nodes := make(map[string]bool, len(entries))
	for _, entry := range entries {
		nodes[entry.Key] = true
	}
	return nodes
}

// WatchPresence reports each node that is present, and then each that comes or
// goes. It ends as a store's watch does.
func (c *Client) WatchPresence(ctx context.Context, report func(node string, present bool)) error {
	known := map[string]bool{}
	set := func(node string, present bool) {
		if known[node] != present {
			known[node] = present
			report(node, present)
		}
	}
	return c.keys(presentPrefix).Watch(ctx, store.Watch{}, func(batch store.Batch) {
		if batch.Reset {
			now := nodesOf(batch.Entries)
			for node := range known {
				set(node, now[node])
			}
		}
		for _, entry := range batch.Entries {
			set(entry.Key, entry.Value != nil)
		}
	})
}
