package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// job is the work on one request, which is known by its revision.
type job struct {
	revision model.Revision
	cancel   context.CancelFunc
	done     chan struct{}
}

func finished(_ string, j job) bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// Handler carries out the request of a Call.
type Handler func(ctx context.Context, request []byte) Reply

// Answer serves the leader's calls to this node, one at a time for each key, and
// keeps on through any trouble with etcd. It returns once ctx or the presence has
// ended, and every handler has returned.
func (p *Presence) Answer(ctx context.Context, handle Handler) error {
	ctx, stop := within(ctx, p.ctx)
	defer stop(nil)
	var running sync.WaitGroup
	defer running.Wait()
	calls := p.client.keys(callsPrefix + p.node + "/")
	jobs := map[string]job{}
	calls.follow(ctx, calls.beneath(""), func(batch store.Batch) {
		maps.DeleteFunc(jobs, finished)
		for _, entry := range batch.Entries {
			earlier, busy := jobs[entry.Key]
			if busy && earlier.revision == entry.Revision {
				continue
			}
			if busy {
				earlier.cancel()
			}
			if len(entry.Value) == 0 {
				continue
			}
			ctx, cancel := context.WithCancel(ctx)
			next := job{entry.Revision, cancel, make(chan struct{})}
			jobs[entry.Key] = next
			running.Go(func() {
				defer close(next.done)
				defer cancel()
				if busy {
					<-earlier.done
				}
				p.serve(ctx, calls, entry, handle)
			})
		}
	})
	return context.Cause(ctx)
}

// serve carries out one request, and replaces it with the answer.
func (p *Presence) serve(ctx context.Context, calls keyspace, entry store.Entry, handle Handler) {
	if answerIn(entry.Value) != nil || !stillWanted(ctx, calls, entry) {
		return
	}
	reply := handle(ctx, entry.Value)
	value, err := json.Marshal(answered{Format: answerFormat, Answer: &answer{To: entry.Revision, Reply: reply}})
	if err != nil {
		return // the handler gave no JSON, and the caller times out
	}
	put := putOp(calls.prefix+entry.Key, value, 0)
	put.GetRequestPut().IgnoreLease = true // the key stays under the caller's lease
	txn := &pb.TxnRequest{Compare: []*pb.Compare{unchanged(calls.prefix+entry.Key, entry.Revision)}, Success: []*pb.RequestOp{put}}
	for ctx.Err() == nil {
		if _, err := p.client.write(ctx, txn); err == nil {
			return
		}
		pause(ctx)
	}
}

// stillWanted asks etcd whether a request is still there. The watch that brought it
// may be far behind, and the call withdrawn or its leader gone.
func stillWanted(ctx context.Context, calls keyspace, request store.Entry) bool {
	for ctx.Err() == nil {
		_, err := calls.Commit(ctx, store.Txn{If: map[string]model.Revision{request.Key: request.Revision}})
		if err == nil || errors.Is(err, store.ErrConflict) {
			return err == nil
		}
		pause(ctx)
	}
	return false
}
