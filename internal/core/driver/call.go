package driver

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/belay-storage/belay/api"
)

// Method is what a Proxy needs to know about one kind of call.
type Method struct {
	// Name identifies the method to other nodes, so it never changes.
	Name string
	// Step labels the method's metrics. A method without one is not counted.
	Step api.Step
	// ReadOnly is set if the method changes nothing. It may then overlap the
	// volume's other calls.
	ReadOnly bool
	// Destroys is set if the method deletes data, so that it must be able to see
	// every user of the volume.
	Destroys bool
	// Local is set if another node may not call the method. A mount or unmount
	// must be in the journal of the node that makes it.
	Local bool
}

// Subject is what a request is about.
type Subject struct {
	// Handle names the volume. Calls that change one volume take turns.
	Handle string
	// MountOptions and Settings may hold passwords, which an error must not quote.
	MountOptions []string
	Settings     map[string]string
}

// Call is one call to a driver, as a value that a Proxy can pass on.
type Call struct {
	Method
	Subject
	// Request is the method's request, and Result points to its result. Both can
	// be written as JSON.
	Request, Result any

	// bind returns the call as a function of a driver, or nil if that lacks the method.
	bind func(Driver) func(context.Context) error
}

// On makes the call on a driver, and fills in its Result.
func (c *Call) On(ctx context.Context, d Driver) error {
	if proxy, ok := d.(Proxy); ok {
		return proxy(ctx, c)
	}
	if err := c.Check(d); err != nil {
		return err
	}
	return c.bind(d)(ctx)
}

// Check is Unimplemented if d, which is no Proxy, lacks the call's method.
func (c *Call) Check(d Driver) error {
	if c.bind(d) == nil {
		return &Error{Code: Unimplemented, Message: fmt.Sprintf("the driver has no %s call", c.Name)}
	}
	return nil
}

// decoders has an entry for each method, by name.
var decoders = map[string]func(*json.Decoder) (*Call, error){}

// Define makes a method known, and returns a function that calls it on any
// driver, through any proxies. Capability is the optional interface that has the
// method; the call is Unimplemented for a driver without it. Call Define to
// initialize a package's variable.
func Define[Capability, In, Out any](
	method Method, run func(Capability, context.Context, In) (Out, error), subject func(In) Subject,
) func(context.Context, Driver, In) (Out, error) {
	newCall := func(request In, result *Out) *Call {
		bind := func(d Driver) func(context.Context) error {
			capable, ok := d.(Capability)
			if !ok {
				return nil
			}
			return func(ctx context.Context) (err error) {
				*result, err = run(capable, ctx, request)
				return err
			}
		}
		return &Call{Method: method, Subject: subject(request), Request: request, Result: result, bind: bind}
	}
	if decoders[method.Name] != nil {
		panic("two driver methods are named " + method.Name)
	}
	decoders[method.Name] = func(decoder *json.Decoder) (*Call, error) {
		var request In
		if err := decoder.Decode(&request); err != nil {
			return nil, err
		}
		return newCall(request, new(Out)), nil
	}
	return func(ctx context.Context, d Driver, request In) (Out, error) {
		var result Out
		err := newCall(request, &result).On(ctx, d)
		return result, err
	}
}

// None is the request or result of a method that has none.
type None struct{}

// NoResult fits a method that returns only an error to Define.
func NoResult[Capability, In any](run func(Capability, context.Context, In) error) func(Capability, context.Context, In) (None, error) {
	return func(d Capability, ctx context.Context, request In) (None, error) { return None{}, run(d, ctx, request) }
}

// Decode rebuilds a call from its method's name and its request as JSON. It
// refuses a field that it does not know, since without it the request may mean
// something else.
func Decode(name string, request []byte) (*Call, error) {
	decode := decoders[name]
	if decode == nil {
		return nil, fmt.Errorf("the call %q is unknown", name)
	}
	decoder := json.NewDecoder(bytes.NewReader(request))
	decoder.DisallowUnknownFields()
	return decode(decoder)
}
