package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// answerFormat is the version of a stored answer. A request has its own, which is
// its caller's concern.
const answerFormat = 1

// Reply is what a node says to a call: JSON for either its result or its error.
type Reply struct {
	// Result is stored as "created", which is where older nodes write and read it.
	Result json.RawMessage `json:"created,omitempty"`
	Error  json.RawMessage `json:"error,omitempty"`
}

// answered is the value that replaces a request, under the same key.
type answered struct {
	Format int     `json:"format"`
	Answer *answer `json:"answer"`
}

type answer struct {
	// To is the revision of the request.
	To model.Revision `json:"to"`
	Reply
}

// answerIn returns the answer that a call's key holds, or nil if it holds none.
func answerIn(value []byte) *answer {
	var stored answered
	if err := json.Unmarshal(value, &stored); err != nil || stored.Format != answerFormat {
		return nil
	}
	return stored.Answer
}

// dropCalls is part of each change of leader, so that no call outlives the
// leadership that made it.
func (c *Client) dropCalls() *pb.RequestOp {
	calls := c.keys(callsPrefix).beneath("")
	return deleteOp(calls.start, calls.end)
}

// Call hands a request to a node's Handler, and waits for the reply. The request is
// stored as it is, so it must hold no secret; nor may it have a field named answer.
// A call replaces any earlier one to that node with the same key.
func (l *Leadership) Call(ctx context.Context, node, key string, request []byte) (Reply, error) {
	calls := l.keys(callsPrefix)
	calls.lease = l.presence.lease
	return caller{calls, l.keys(presentPrefix), l.ctx}.call(ctx, node, key, request)
}

// Call is Leadership.Call for any node. It is only for a request that does no harm
// however late it lands. If the caller is killed, the next change of leader removes it.
func (c *Client) Call(ctx context.Context, node, key string, request []byte) (Reply, error) {
	return caller{c.keys(callsPrefix), c.keys(presentPrefix), ctx}.call(ctx, node, key, request)
}

// caller makes calls for as long as life lasts.
type caller struct {
	calls, present keyspace
	life           context.Context
}

func (c caller) call(ctx context.Context, node, key string, request []byte) (Reply, error) {
	switch present, err := c.present.Get(ctx, node); {
	case err != nil:
		return Reply{}, err
	case present.Value == nil:
		return Reply{}, notRunning(node)
	}
	key = node + "/" + key
	calls := c.calls
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingTimeout)
		defer cancel()
		_, _ = calls.Commit(ctx, store.Txn{Put: map[string][]byte{key: nil}}) // if this fails, dropCalls removes it
	}()
	// A write that timed out can still be applied later, and a late request to delete
	// would destroy a volume that was made since. So the request is written only over
	// an empty value of this call's own, which is gone once the call has returned.
	revision, err := calls.Commit(ctx, store.Txn{Put: map[string][]byte{key: {}}})
	if err == nil {
		revision, err = calls.Commit(ctx, store.Txn{If: map[string]model.Revision{key: revision}, Put: map[string][]byte{key: request}})
	}
	if err != nil {
		return Reply{}, fmt.Errorf("call node %s: %w", node, err)
	}
	return c.awaitAnswer(ctx, node, key, revision)
}

func (c caller) awaitAnswer(ctx context.Context, node, key string, request model.Revision) (Reply, error) {
	ctx, stop := within(ctx, c.life)
	defer stop(nil)
	go c.present.followKey(ctx, node, func(present store.Entry) {
		if present.Value == nil {
			stop(notRunning(node))
		}
	})
	var got *answer
	c.calls.followKey(ctx, key, func(entry store.Entry) {
		if entry.Revision == request {
			return
		}
		if found := answerIn(entry.Value); found != nil && found.To == request {
			got = found
		}
		stop(errors.New("the call was withdrawn, or answered by another version of belay"))
	})
	if got == nil {
		return Reply{}, fmt.Errorf("no answer from node %s: %w", node, context.Cause(ctx))
	}
	return got.Reply, nil
}

func notRunning(node string) error {
	return fmt.Errorf("node %s, which keeps the volume's data, is not running: start belay serve there", node)
}
