package etcd

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

const (
	callTimeout = 3 * time.Second
	// partingTimeout bounds the cleaning up after a caller has given up or stopped.
	partingTimeout = time.Second
	retryPause     = 100 * time.Millisecond
)

var errTooBig = errors.New("the change is too big for etcd")

// repeat makes a request that is safe to make twice, until a member answers it
// or the time is up.
func repeat[In, Out any](ctx context.Context, c *Client, rpc func(context.Context, In, ...grpc.CallOption) (Out, error), in In) (Out, error) {
	bounded, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), callTimeout)
	defer cancel()
	for {
		out, err := rpc(bounded, in)
		if status.Code(err) != codes.Unavailable || !pause(bounded) {
			return out, c.explain(ctx, err)
		}
	}
}

// write sends a transaction again only while it is known not to have been
// applied. If it certainly was not, the error wraps store.ErrRefused.
func (c *Client) write(ctx context.Context, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	bounded, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), callTimeout)
	defer cancel()
	if c.full.Load() && slices.ContainsFunc(txn.Success, func(op *pb.RequestOp) bool { return op.GetRequestPut() != nil }) {
		if err := c.checkSpace(bounded); err != nil {
			return nil, refused(err)
		}
	}
	for {
		var member peer.Peer // stays empty unless the request reached a connection
		response, err := c.kv.Txn(bounded, txn, grpc.Peer(&member))
		switch cause := rpctypes.Error(err); {
		case err == nil:
			return response, nil
		case errors.Is(cause, rpctypes.ErrNoLeader), errors.Is(cause, rpctypes.ErrTooManyRequests):
			if !pause(bounded) {
				return nil, refused(c.explain(ctx, err))
			}
		case member.Addr == nil, turnedAway(err):
			return nil, refused(c.explain(ctx, err))
		default:
			// Even a lack of space leaves the outcome unknown: etcd applies the
			// write that crosses its quota, and then reports the error.
			if errors.Is(cause, rpctypes.ErrNoSpace) {
				c.full.Store(true)
			}
			return nil, fmt.Errorf("the change may or may not have been made: %w", c.explain(ctx, err))
		}
	}
}

func (c *Client) checkSpace(ctx context.Context) error {
	maintenance := pb.NewMaintenanceClient(c.conn.ActiveConnection())
	response, err := repeat(ctx, c, maintenance.Alarm, &pb.AlarmRequest{Action: pb.AlarmRequest_GET, Alarm: pb.AlarmType_NOSPACE})
	switch {
	case err != nil:
		return err
	case len(response.Alarms) > 0:
		return c.explain(ctx, rpctypes.ErrGRPCNoSpace)
	}
	c.full.Store(false)
	return nil
}

// turnedAway reports an error that etcd gives before it changes anything.
func turnedAway(err error) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.PermissionDenied, codes.Unauthenticated:
		return true
	default:
		return tooLarge(err) || errors.Is(rpctypes.Error(err), rpctypes.ErrLeaseNotFound)
	}
}

// tooLarge reports a request that is over etcd's limit, or so far over it that gRPC
// refused it first.
func tooLarge(err error) bool {
	return errors.Is(rpctypes.Error(err), rpctypes.ErrRequestTooLarge) ||
		status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max")
}

func refused(cause error) error { return fmt.Errorf("%w: %w", store.ErrRefused, cause) }

// explain turns a gRPC error into one that names etcd, the cause and the remedy.
// It wraps a context's error only if the caller's own context has ended.
func (c *Client) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	cause := rpctypes.Error(err)
	message := status.Convert(err).Message()
	switch {
	case errors.Is(cause, rpctypes.ErrTooManyOps):
		cause = fmt.Errorf("%w: it has too many operations; apply fewer objects at once, or raise etcd's --max-txn-ops", errTooBig)
	case tooLarge(err):
		cause = fmt.Errorf("%w: it has too many bytes; apply fewer or smaller objects at once, or raise etcd's --max-request-bytes", errTooBig)
	case errors.Is(cause, rpctypes.ErrNoSpace):
		cause = fmt.Errorf("%w; run etcdctl compact, defrag and alarm disarm, and give etcd --auto-compaction-retention", cause)
	case errors.Is(cause, rpctypes.ErrNoLeader):
		cause = fmt.Errorf("%w; more than half of its members must be up and in touch", cause)
	case errors.As(cause, new(rpctypes.EtcdError)):
	case strings.Contains(message, "latest balancer error: "):
		_, reason, _ := strings.Cut(message, "latest balancer error: ")
		cause = errors.New("cannot connect: " + reason)
	case status.Code(err) == codes.DeadlineExceeded:
		cause = errors.New("no answer in time; check that it is running and can be reached")
	default:
		cause = errors.New(message)
	}
	if ctx.Err() != nil {
		return fmt.Errorf("etcd at %s: %w (%w)", c.endpoints, cause, ctx.Err())
	}
	return fmt.Errorf("etcd at %s: %w", c.endpoints, cause)
}

// pause waits before another attempt, and reports whether to make it.
func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
	case <-time.After(retryPause + rand.N(retryPause)):
	}
	return ctx.Err() == nil
}

// within returns a context that ends with either of two, with the same cause.
func within(ctx, limit context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(limit, func() { cancel(context.Cause(limit)) })
	if limit.Err() != nil {
		cancel(context.Cause(limit))
	}
	return ctx, func(cause error) {
		stop()
		cancel(cause)
	}
}

func unchanged(key string, revision model.Revision) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: int64(revision)}}
}

func getOp(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte(key), KeysOnly: true}}}
}

func putOp(key string, value []byte, lease int64) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value, Lease: lease}}}
}

// deleteOp deletes one key if end is empty, and otherwise those from key up to end.
func deleteOp(key, end string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}}}
}
