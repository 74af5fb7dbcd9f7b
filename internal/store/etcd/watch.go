package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/belay-storage/belay/internal/core/store"
)

// probeAfter is how long a watch may be quiet before etcd is asked for a sign of life.
const probeAfter = 2 * time.Second

// Watch implements store.Store. It fails when its connection breaks or goes
// silent, and when etcd has no leader.
func (k keyspace) Watch(ctx context.Context, watch store.Watch, deliver func(store.Batch)) error {
	return k.watch(ctx, k.beneath(watch.Prefix), watch.ChangesOnly, deliver)
}

// follow watches until ctx ends, and begins with a Reset after each failure.
func (k keyspace) follow(ctx context.Context, keys span, deliver func(store.Batch)) {
	for again := true; again; again = pause(ctx) {
		_ = k.watch(ctx, keys, false, deliver) // the lease bounds how long this can fail
	}
}

// followKey is follow for one key, whose revision is zero while it is absent.
func (k keyspace) followKey(ctx context.Context, key string, deliver func(store.Entry)) {
	k.follow(ctx, span{start: k.prefix + key}, func(batch store.Batch) {
		if n := len(batch.Entries); n > 0 && batch.Entries[n-1].Value != nil {
			deliver(batch.Entries[n-1])
		} else {
			deliver(store.Entry{Key: key})
		}
	})
}

func (k keyspace) watch(ctx context.Context, keys span, changesOnly bool, deliver func(store.Batch)) error {
	for {
		err := k.watchOnce(ctx, keys, changesOnly, deliver)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !errors.Is(err, rpctypes.ErrCompacted) {
			return err
		}
	}
}

// watchOnce opens the stream before it lists, so that an etcd that is replaced
// at any moment after the list began breaks the stream.
func (k keyspace) watchOnce(ctx context.Context, keys span, changesOnly bool, deliver func(store.Batch)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events, err := k.client.openStream(ctx, keys)
	if err != nil {
		return err
	}
	reset := store.Batch{Reset: true}
	if changesOnly {
		_, reset.Revision, err = k.list(ctx, span{start: keys.start})
	} else {
		reset.Entries, reset.Revision, err = k.list(ctx, keys)
	}
	if err != nil {
		return err
	}
	listed := int64(reset.Revision)
	deliver(reset)
	for ctx.Err() == nil {
		response, err := events.next(ctx)
		if err != nil {
			return err
		}
		// etcd splits a revision between responses only when asked to.
		var batch store.Batch
		for _, event := range response.Events {
			if event.Kv.ModRevision <= listed {
				continue
			}
			entry := k.entry(event.Kv)
			if event.Type == mvccpb.Event_DELETE {
				entry.Value = nil
			}
			batch.Entries, batch.Revision = append(batch.Entries, entry), entry.Revision
		}
		if len(batch.Entries) > 0 {
			deliver(batch)
		}
	}
	return ctx.Err()
}

// stream is one watch on a gRPC stream of its own, so that a slow reader holds
// up no other.
type stream struct {
	client *Client
	rpc    pb.Watch_WatchClient
	cancel context.CancelFunc
	keys   span
}

// openStream returns once etcd is watching. The stream lasts until ctx ends.
func (c *Client) openStream(ctx context.Context, keys span) (*stream, error) {
	// A stream can have no deadline for its start alone. A read has, and its
	// error says why there is no connection.
	if _, err := repeat(ctx, c, c.kv.Range, &pb.RangeRequest{Key: []byte(keys.start), CountOnly: true, Serializable: true}); err != nil {
		return nil, err
	}
	streaming, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	s := &stream{client: c, cancel: cancel, keys: keys}
	limit := time.AfterFunc(callTimeout, cancel)
	defer limit.Stop()
	var err error
	s.rpc, err = c.watches.Watch(streaming)
	if err != nil {
		return nil, s.broken(ctx, err, !limit.Stop())
	}
	s.create(keys)
	response, err := s.rpc.Recv()
	switch {
	case err != nil:
		return nil, s.broken(ctx, err, !limit.Stop())
	case response.Canceled:
		return nil, s.ended(response)
	}
	return s, nil
}

func (s *stream) create(keys span) {
	_ = s.rpc.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{ // Recv has the reason for a failure
		CreateRequest: &pb.WatchCreateRequest{Key: []byte(keys.start), RangeEnd: []byte(keys.end)},
	}})
}

// next returns etcd's next response, which may have no events.
//
// gRPC's pings take over ten seconds to find a dead connection, and some
// versions of etcd ignore a request for progress. So the probe is a request to
// watch an empty range, which etcd turns down at once.
func (s *stream) next(ctx context.Context) (*pb.WatchResponse, error) {
	probed := make(chan struct{})
	probe := time.AfterFunc(probeAfter, func() {
		defer close(probed)
		s.create(span{s.keys.start, s.keys.start})
	})
	limit := time.AfterFunc(probeAfter+callTimeout, s.cancel)
	response, err := s.rpc.Recv()
	if !probe.Stop() {
		<-probed // sends must not overlap
	}
	switch silent := !limit.Stop(); {
	case err != nil || silent:
		return nil, s.broken(ctx, err, silent)
	case response.CompactRevision != 0:
		return nil, rpctypes.ErrCompacted
	case response.Canceled && !response.Created:
		return nil, s.ended(response)
	}
	return response, nil
}

func (s *stream) broken(ctx context.Context, err error, silent bool) error {
	if silent {
		err = errors.New("it stopped answering")
	}
	return fmt.Errorf("cut off from %w", s.client.explain(ctx, err))
}

func (s *stream) ended(response *pb.WatchResponse) error {
	return fmt.Errorf("etcd at %s ended the watch of %s: %s", s.client.endpoints, s.keys.start, response.CancelReason)
}
