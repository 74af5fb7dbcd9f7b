package helper

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/core/driver"
)

// maxAttempts bounds how often a call is repeated, in case it is what kills the helper.
const maxAttempts = 3

// route says how a call is sent.
type route struct {
	client *Client
	// driver is set for a driver's call, and empty for one of the host.
	driver string
	// volume makes calls take turns: two with the same one never overlap, unless it is empty.
	volume string
	// repeat sends the call to the next helper if this one dies, since that says
	// nothing about the volume. It is only for a call that changes nothing.
	repeat bool
}

// send makes a call in the helper, and fills in the result that out points to.
func (to route) send(ctx context.Context, method string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		process, err := to.client.running()
		if err != nil {
			return err
		}
		result, err := process.call(ctx, to.volume, request{Method: method, Driver: to.driver, Body: body})
		if errors.Is(err, errDied) && to.repeat && attempt < maxAttempts {
			continue
		}
		if result != nil { // a result can come with an error
			if err := json.Unmarshal(result, out); err != nil {
				return err
			}
		}
		return err
	}
}

// hostMethod names a call that belongs to no driver, and gives both of its ends
// the same types. A driver's calls are defined with driver.Define.
type hostMethod[In, Out any] string

// hostHandlers has the helper's end of each hostMethod.
var hostHandlers = map[string]func(*points.Host, context.Context, json.RawMessage) (json.RawMessage, error){}

func define[In, Out any](name string, run func(*points.Host, context.Context, In) (Out, error)) hostMethod[In, Out] {
	hostHandlers[name] = func(host *points.Host, ctx context.Context, body json.RawMessage) (json.RawMessage, error) {
		var in In
		if err := json.Unmarshal(body, &in); err != nil {
			return nil, err
		}
		out, err := run(host, ctx, in)
		result, marshalErr := json.Marshal(out)
		return result, errors.Join(err, marshalErr)
	}
	return hostMethod[In, Out](name)
}

func defineCommand[In any](name string, run func(*points.Host, context.Context, In) error) hostMethod[In, driver.None] {
	return define(name, driver.NoResult(run))
}

func (m hostMethod[In, Out]) ask(ctx context.Context, to route, in In) (out Out, err error) {
	err = to.send(ctx, string(m), in, &out)
	return out, err
}

func (m hostMethod[In, Out]) do(ctx context.Context, to route, in In) error {
	_, err := m.ask(ctx, to, in)
	return err
}
