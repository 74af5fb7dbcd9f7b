package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// job is the serving of one revision of a call's key.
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

// Answer serves the controller's calls to this node, one at a time for each
// volume, through any trouble with etcd. It returns when ctx or the presence
// has ended, and the drivers have returned. Lookup gives nil for an unknown name.
func (p *Presence) Answer(ctx context.Context, lookup func(name string) driver.Driver) error {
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
				p.serve(ctx, calls, entry, lookup)
			})
		}
	})
	return context.Cause(ctx)
}

func (p *Presence) serve(ctx context.Context, calls keyspace, entry store.Entry, lookup func(string) driver.Driver) {
	var request call
	if err := json.Unmarshal(entry.Value, &request); err != nil {
		request = call{}
	}
	if request.Answer != nil {
		return
	}
	// The watch may be far behind, and the call withdrawn or its term over.
	for {
		_, err := calls.Commit(ctx, store.Txn{If: map[string]model.Revision{entry.Key: entry.Revision}})
		if err == nil {
			break
		}
		if errors.Is(err, store.ErrConflict) || !pause(ctx) {
			return
		}
	}
	created, err := p.perform(ctx, request, lookup)
	reply := answer{To: entry.Revision, Created: created}
	if err != nil {
		reply.Error = &driver.Error{Code: driver.CodeOf(err), Message: err.Error()}
	}
	value, _ := json.Marshal(call{Format: callFormat, Answer: &reply}) // strings and numbers always encode
	put := putOp(calls.prefix+entry.Key, value, 0)
	put.GetRequestPut().IgnoreLease = true // it stays under the caller's
	txn := &pb.TxnRequest{Compare: []*pb.Compare{unchanged(calls.prefix+entry.Key, entry.Revision)}, Success: []*pb.RequestOp{put}}
	for again := ctx.Err() == nil; again; again = pause(ctx) {
		if _, err := p.client.write(ctx, txn); err == nil {
			return
		}
	}
}

func (p *Presence) perform(ctx context.Context, request call, lookup func(string) driver.Driver) (model.Created, error) {
	if request.Format != callFormat || (request.Create == nil) == (request.Delete == nil) {
		return model.Created{}, fmt.Errorf("node %s cannot read the controller's call: run the same version of belay on both", p.node)
	}
	switch local := lookup(request.Driver); {
	case local == nil:
		return model.Created{}, fmt.Errorf("node %s has no driver %s", p.node, request.Driver)
	case request.Create != nil:
		return local.Create(ctx, *request.Create)
	default:
		return model.Created{}, local.Delete(ctx, *request.Delete)
	}
}
