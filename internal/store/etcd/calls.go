package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

const callFormat = 1

// call is a request to a node's driver. It has a key for its volume, so that a
// later call replaces one that its caller could not withdraw. A node-local
// driver's handle is the name that the volume was created with.
type call struct {
	Format int                   `json:"format"`
	Driver string                `json:"driver,omitempty"`
	Create *driver.CreateRequest `json:"create,omitempty"`
	Delete *driver.DeleteRequest `json:"delete,omitempty"`
	// Answer replaces the request.
	Answer *answer `json:"answer,omitempty"`
}

type answer struct {
	// To is the revision of the request.
	To      model.Revision `json:"to"`
	Created model.Created  `json:"created"`
	Error   *driver.Error  `json:"error,omitempty"`
}

// dropCalls is part of each change of term, so that no call outlives its own.
func (c *Client) dropCalls() *pb.RequestOp {
	calls := c.keys(callsPrefix).beneath("")
	return deleteOp(calls.start, calls.end)
}

// Remote returns a node-local driver of another node, which can only create and
// delete. Such drivers take no secrets, and none are sent.
func (l *Leadership) Remote(node, name string) driver.Driver {
	return remote{term: l, node: node, name: name}
}

type remote struct {
	term       *Leadership
	node, name string
}

func (r remote) Create(ctx context.Context, request driver.CreateRequest) (model.Created, error) {
	request.Secrets = nil
	return r.call(ctx, request.Name, call{Format: callFormat, Driver: r.name, Create: &request})
}

func (r remote) Delete(ctx context.Context, request driver.DeleteRequest) error {
	request.Secrets = nil
	_, err := r.call(ctx, request.Handle, call{Format: callFormat, Driver: r.name, Delete: &request})
	return err
}

func (r remote) call(ctx context.Context, volume string, request call) (model.Created, error) {
	value, err := json.Marshal(request)
	if err != nil {
		return model.Created{}, err
	}
	switch present, err := r.term.keys(presentPrefix).Get(ctx, r.node); {
	case err != nil:
		return model.Created{}, err
	case present.Value == nil:
		return model.Created{}, r.absent()
	}
	calls, key := r.term.keys(callsPrefix), r.node+"/"+r.name+"/"+volume
	calls.lease = r.term.presence.lease
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingTimeout)
		defer cancel()
		_, _ = calls.Commit(ctx, store.Txn{Put: map[string][]byte{key: nil}}) // or it goes with the term
	}()
	// A write that timed out can land late, and a late Delete would destroy a
	// volume made since. So the request replaces an empty value, and cannot
	// land once that is gone.
	revision, err := calls.Commit(ctx, store.Txn{Put: map[string][]byte{key: {}}})
	if err == nil {
		revision, err = calls.Commit(ctx, store.Txn{If: map[string]model.Revision{key: revision}, Put: map[string][]byte{key: value}})
	}
	if err != nil {
		return model.Created{}, fmt.Errorf("call driver %s on node %s: %w", r.name, r.node, err)
	}
	return r.await(ctx, key, revision)
}

func (r remote) await(ctx context.Context, key string, request model.Revision) (model.Created, error) {
	ctx, stop := within(ctx, r.term.ctx)
	defer stop(nil)
	go r.term.keys(presentPrefix).followKey(ctx, r.node, func(present store.Entry) {
		if present.Value == nil {
			stop(r.absent())
		}
	})
	var got *answer
	r.term.keys(callsPrefix).followKey(ctx, key, func(entry store.Entry) {
		if entry.Revision == request {
			return
		}
		var reply call
		if json.Unmarshal(entry.Value, &reply) == nil && reply.Format == callFormat && reply.Answer != nil && reply.Answer.To == request {
			got = reply.Answer
		}
		stop(errors.New("the call was withdrawn, or answered by another version of belay"))
	})
	switch {
	case got == nil:
		return model.Created{}, fmt.Errorf("no answer from driver %s on node %s: %w", r.name, r.node, context.Cause(ctx))
	case got.Error != nil:
		return model.Created{}, got.Error
	default:
		return got.Created, nil
	}
}

func (r remote) absent() error {
	return fmt.Errorf("node %s, which keeps the volume's data, is not running: start belay serve there", r.node)
}

func (r remote) unimplemented() error {
	return &driver.Error{Code: driver.Unimplemented, Message: fmt.Sprintf("driver %s on node %s only creates and deletes volumes for other nodes", r.name, r.node)}
}

func (r remote) Attach(context.Context, driver.AttachRequest) (map[string]string, error) {
	return nil, r.unimplemented()
}

func (r remote) Attachments(context.Context) (map[string][]string, error) {
	return nil, r.unimplemented()
}

func (r remote) Detach(context.Context, driver.DetachRequest) error     { return r.unimplemented() }
func (r remote) Stage(context.Context, driver.MountRequest) error       { return r.unimplemented() }
func (r remote) Unstage(context.Context, driver.UnmountRequest) error   { return r.unimplemented() }
func (r remote) Publish(context.Context, driver.MountRequest) error     { return r.unimplemented() }
func (r remote) Unpublish(context.Context, driver.UnmountRequest) error { return r.unimplemented() }
