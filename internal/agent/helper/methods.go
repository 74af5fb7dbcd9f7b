package helper

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/driver/base"
)

// callee is what a call is made on, inside the helper.
type callee struct {
	driver.Driver
	*points.Host
}

type handler func(callee, context.Context, json.RawMessage) (json.RawMessage, error)

var handlers = map[string]handler{}

// method names a call, and ties its two ends to the same types.
type method[In, Out any] string

type none struct{}

func query[In, Out any](name string, run func(callee, context.Context, In) (Out, error)) method[In, Out] {
	handlers[name] = func(on callee, ctx context.Context, body json.RawMessage) (json.RawMessage, error) {
		var in In
		if err := json.Unmarshal(body, &in); err != nil {
			return nil, err
		}
		out, err := run(on, ctx, in)
		body, marshalErr := json.Marshal(out)
		return body, errors.Join(err, marshalErr)
	}
	return method[In, Out](name)
}

func command[In any](name string, run func(callee, context.Context, In) error) method[In, none] {
	return query(name, func(on callee, ctx context.Context, in In) (none, error) { return none{}, run(on, ctx, in) })
}

// route says where a call goes. Calls with the same volume never overlap,
// unless it is empty.
type route struct {
	client *Client
	driver string
	volume string
}

func (m method[In, Out]) ask(ctx context.Context, to route, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	process, err := to.client.running()
	if err != nil {
		return out, err
	}
	body, err = process.call(ctx, to.volume, request{Method: string(m), Driver: to.driver, Body: body})
	if body != nil { // a result can come with an error
		if err := json.Unmarshal(body, &out); err != nil {
			return out, err
		}
	}
	return out, err
}

func (m method[In, Out]) do(ctx context.Context, to route, in In) error {
	_, err := m.ask(ctx, to, in)
	return err
}

var (
	create    = query("create", callee.Create)
	destroy   = command("delete", callee.deleteInSight)
	stage     = command("stage", callee.Stage)
	unstage   = command("unstage", callee.Unstage)
	publish   = command("publish", callee.Publish)
	unpublish = command("unpublish", callee.Unpublish)

	finish     = query("finish", callee.Finish)
	probe      = query("probe", callee.Probe)
	loosen     = query("loosen", callee.Loosen)
	unblock    = query("unblock", callee.Unblock)
	evict      = command("evict", callee.Evict)
	free       = command("free", callee.Free)
	clearPoint = query("clear", callee.Clear)
)

// remoteDriver is a built-in driver in the helper. None of them attaches.
type remoteDriver struct {
	base.Unimplemented
	client *Client
	name   string
}

func (d remoteDriver) to(handle string) route {
	return route{d.client, d.name, layout.VolumeID(d.name, handle)}
}

func (d remoteDriver) Create(ctx context.Context, r driver.CreateRequest) (model.Created, error) {
	created, err := create.ask(ctx, d.to(r.Name), r)
	return created, scrubbed(err, r.MountOptions, r.Parameters)
}

func (d remoteDriver) Delete(ctx context.Context, r driver.DeleteRequest) error {
	return destroy.do(ctx, d.to(r.Handle), r)
}

func (d remoteDriver) Stage(ctx context.Context, r driver.MountRequest) error {
	return scrubbed(stage.do(ctx, d.to(r.Volume.Handle), r), r.Volume.MountOptions, r.Volume.Attributes)
}

func (d remoteDriver) Unstage(ctx context.Context, r driver.UnmountRequest) error {
	return unstage.do(ctx, d.to(r.Handle), r)
}

func (d remoteDriver) Publish(ctx context.Context, r driver.MountRequest) error {
	return scrubbed(publish.do(ctx, d.to(r.Volume.Handle), r), r.Volume.MountOptions, r.Volume.Attributes)
}

func (d remoteDriver) Unpublish(ctx context.Context, r driver.UnmountRequest) error {
	return unpublish.do(ctx, d.to(r.Handle), r)
}

// remoteHost is the host in the helper.
type remoteHost struct{ client *Client }

func (h remoteHost) to(volume string) route { return route{client: h.client, volume: volume} }

// Prepare touches only the root's own directories, so it needs the helper just
// to take its turn among the volume's calls.
func (h remoteHost) Prepare(ctx context.Context, point layout.Point, marker []byte) error {
	process, err := h.client.running()
	if err != nil {
		return err
	}
	turn, err := process.admit(ctx, point.Volume, "prepare")
	if err != nil {
		return err
	}
	defer process.land(reply{ID: turn.id})
	return points.Prepare(h.client.root, point, marker)
}

func (h remoteHost) Finish(ctx context.Context, r node.FinishRequest) (node.Sighting, error) {
	return finish.ask(ctx, h.to(r.Point.Volume), r)
}

// Probe changes nothing and bounds itself, so it waits for no other call.
func (h remoteHost) Probe(ctx context.Context, expect node.Expectation) (node.Sighting, error) {
	return probe.insist(ctx, h.to(""), expect)
}

func (h remoteHost) Loosen(ctx context.Context, point layout.Point) ([]node.Filesystem, error) {
	return loosen.ask(ctx, h.to(point.Volume), point)
}

func (h remoteHost) Unblock(ctx context.Context, point layout.Point) (string, error) {
	return unblock.ask(ctx, h.to(point.Volume), point)
}

func (h remoteHost) Evict(ctx context.Context, point layout.Point) error {
	return evict.do(ctx, h.to(point.Volume), point)
}

func (h remoteHost) Free(ctx context.Context, r node.FreeRequest) error {
	return free.do(ctx, h.to(r.Volume), r)
}

func (h remoteHost) Clear(ctx context.Context, point layout.Point) (string, error) {
	return clearPoint.ask(ctx, h.to(point.Volume), point)
}
