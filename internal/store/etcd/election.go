package etcd

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

var errDeposed = errors.New("this node is no longer the controller")

// Leadership is one stretch of a node's time as controller. It lasts while the leader
// key keeps the revision that it began with.
type Leadership struct {
	presence *Presence
	revision model.Revision
	ctx      context.Context
	end      context.CancelCauseFunc
}

// Campaign waits, through any trouble with etcd, until this node is elected,
// ctx ends or the presence does. The leadership outlives ctx. A presence has one
// campaign or leadership at a time.
//
// The client library's election does not serve here: once cancelled it waits
// for etcd without limit, and it can give two leaderships the same revision.
func (p *Presence) Campaign(ctx context.Context) (*Leadership, error) {
	ctx, stop := within(ctx, p.ctx)
	defer stop(nil)
	var won model.Revision
	var unanswered error
	p.client.keys("").followKey(ctx, leaderKey, func(leader store.Entry) {
		// This node's name there is a bid whose answer was lost, or an earlier process's.
		if leader.Value != nil && string(leader.Value) != p.node {
			return
		}
		for again := ctx.Err() == nil; again; again = pause(ctx) {
			response, err := p.client.write(ctx, &pb.TxnRequest{
				Compare: []*pb.Compare{unchanged(p.client.prefix+leaderKey, leader.Revision)},
				Success: []*pb.RequestOp{putOp(p.client.prefix+leaderKey, []byte(p.node), p.lease), p.client.dropCalls()},
			})
			if err == nil {
				if response.Succeeded {
					won = model.Revision(response.Header.Revision)
					stop(nil)
				}
				return
			}
			if !errors.Is(err, store.ErrRefused) {
				unanswered = err
			}
		}
	})
	if won == 0 {
		if unanswered != nil {
			p.abandon(unanswered)
		}
		return nil, context.Cause(ctx)
	}
	l := &Leadership{presence: p, revision: won}
	l.ctx, l.end = context.WithCancelCause(p.ctx)
	go p.client.keys("").followKey(l.ctx, leaderKey, func(leader store.Entry) {
		if leader.Revision != l.revision {
			l.end(errDeposed)
		}
	})
	return l, nil
}

// abandon stops renewing a lease that may hold the leader key with nobody
// leading, which would keep every other node from being elected.
func (p *Presence) abandon(cause error) {
	p.end(fmt.Errorf("%w: it was given up so that another node can be elected: %w", errLeaseLost, cause))
}

// Leader returns the controller's node, or nothing if there is none.
func (c *Client) Leader(ctx context.Context) (string, error) {
	leader, err := c.keys("").Get(ctx, leaderKey)
	return string(leader.Value), err
}

// Store returns the cluster's state. Its commits fail with store.ErrRefused
// once the leadership is over, whether or not this node has heard.
func (l *Leadership) Store() store.Store { return l.keys(statePrefix) }

func (l *Leadership) keys(prefix string) keyspace {
	keys := l.presence.client.keys(prefix)
	keys.leadership = l
	return keys
}

// Done closes when the leadership is over, or can no longer be known to last.
func (l *Leadership) Done() <-chan struct{} { return l.ctx.Done() }

// Resign ends the leadership. Once it has returned nil, no write of the leadership can
// land. If etcd does not confirm within a second, the presence ends too.
func (l *Leadership) Resign() error {
	l.end(errDeposed)
	ctx, cancel := context.WithTimeout(context.Background(), partingTimeout)
	defer cancel()
	c := l.presence.client
	_, err := repeat(ctx, c, c.kv.Txn, &pb.TxnRequest{
		Compare: []*pb.Compare{l.guard()},
		Success: []*pb.RequestOp{deleteOp(c.prefix+leaderKey, ""), c.dropCalls()},
	})
	if err != nil {
		l.presence.abandon(err)
	}
	return err
}

func (l *Leadership) guard() *pb.Compare {
	return unchanged(l.presence.client.prefix+leaderKey, l.revision)
}

// is reports whether a read of the leader key found this leadership.
func (l *Leadership) is(found []*mvccpb.KeyValue) bool {
	return len(found) == 1 && model.Revision(found[0].ModRevision) == l.revision
}
