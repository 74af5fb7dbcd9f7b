package etcd

import (
	"context"
	"errors"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// etcd counts all the remaining keys for each page, so pages are as long as the
// size of their values allows.
const (
	firstPage   = 500
	longestPage = 10000
	pageBytes   = 4 << 20
)

// keyspace is the store.Store of the keys beneath a prefix.
type keyspace struct {
	client *Client
	prefix string
	// leadership, if set, must still last for a commit to be made.
	leadership *Leadership
	// lease, if set, is the one that written keys vanish with.
	lease int64
}

func (k keyspace) entry(kv *mvccpb.KeyValue) store.Entry {
	entry := store.Entry{Key: string(kv.Key[len(k.prefix):]), Value: kv.Value, Revision: model.Revision(kv.ModRevision)}
	if entry.Value == nil {
		entry.Value = []byte{}
	}
	return entry
}

// Get implements store.Store.
func (k keyspace) Get(ctx context.Context, key string) (store.Entry, error) {
	response, err := repeat(ctx, k.client, k.client.kv.Range, &pb.RangeRequest{Key: []byte(k.prefix + key)})
	switch {
	case err != nil:
		return store.Entry{}, err
	case len(response.Kvs) == 0:
		return store.Entry{Key: key}, nil
	default:
		return k.entry(response.Kvs[0]), nil
	}
}

// List implements store.Store.
func (k keyspace) List(ctx context.Context, prefix string) ([]store.Entry, model.Revision, error) {
	return k.list(ctx, k.beneath(prefix))
}

// span is a range of etcd's keys. It is one key if end is empty.
type span struct{ start, end string }

func (k keyspace) beneath(prefix string) span {
	return span{k.prefix + prefix, clientv3.GetPrefixRangeEnd(k.prefix + prefix)}
}

func (k keyspace) list(ctx context.Context, keys span) ([]store.Entry, model.Revision, error) {
	var entries []store.Entry
	var revision int64
	for from, limit := keys.start, firstPage; ; {
		page, err := repeat(ctx, k.client, k.client.kv.Range, &pb.RangeRequest{
			Key: []byte(from), RangeEnd: []byte(keys.end), Limit: int64(limit), Revision: revision,
		})
		if errors.Is(err, rpctypes.ErrCompacted) {
			entries, revision, from = nil, 0, keys.start
			continue
		}
		if err != nil {
			return nil, 0, err
		}
		if revision == 0 {
			revision, entries = page.Header.Revision, slices.Grow(entries, int(page.Count))
		}
		size := 0
		for _, kv := range page.Kvs {
			entries, size = append(entries, k.entry(kv)), size+len(kv.Key)+len(kv.Value)
		}
		if !page.More {
			return entries, model.Revision(revision), nil
		}
		from = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
		limit = min(1+pageBytes/(size/len(page.Kvs)), longestPage)
	}
}

// Commit implements store.Store. A transaction that changes nothing returns
// etcd's current revision, which no watch need ever deliver.
func (k keyspace) Commit(ctx context.Context, txn store.Txn) (model.Revision, error) {
	if k.leadership != nil && k.leadership.ctx.Err() != nil {
		return 0, refused(context.Cause(k.leadership.ctx))
	}
	// etcd answers a transaction with no operation from the member's own copy,
	// however stale. One read makes it linearizable.
	request := &pb.TxnRequest{Failure: []*pb.RequestOp{getOp(k.client.prefix + leaderKey)}}
	if k.leadership != nil {
		request.Compare = append(request.Compare, k.leadership.guard())
	}
	for key, revision := range txn.If {
		request.Compare = append(request.Compare, unchanged(k.prefix+key, revision))
	}
	for _, key := range slices.Sorted(maps.Keys(txn.Put)) {
		if value := txn.Put[key]; value == nil {
			request.Success = append(request.Success, deleteOp(k.prefix+key, ""))
		} else {
			request.Success = append(request.Success, putOp(k.prefix+key, value, k.lease))
		}
	}
	response, err := k.send(ctx, request)
	switch {
	case err != nil:
		return 0, err
	case response.Succeeded:
		return model.Revision(response.Header.Revision), nil
	case k.leadership != nil && !k.leadership.is(response.Responses[0].GetResponseRange().Kvs):
		k.leadership.end(errDeposed)
		return 0, refused(errDeposed)
	default:
		return 0, store.ErrConflict
	}
}

func (k keyspace) send(ctx context.Context, request *pb.TxnRequest) (*pb.TxnResponse, error) {
	if len(request.Success) > 0 {
		return k.client.write(ctx, request)
	}
	response, err := repeat(ctx, k.client, k.client.kv.Txn, request)
	if err != nil {
		return nil, refused(err)
	}
	return response, nil
}
