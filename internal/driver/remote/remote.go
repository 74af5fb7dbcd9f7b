// Package remote lets the controller call a built-in driver of another node. It
// has both ends of such a call; the store carries it between them.
package remote

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/store/etcd"
)

// Carrier takes a request to a node and returns its reply, as etcd.Leadership.Call does.
type Carrier func(ctx context.Context, node, key string, request []byte) (etcd.Reply, error)

// Drivers returns a function that gives any node's driver of a name. Such drivers
// take no secrets, and none are sent.
func Drivers(carry Carrier) func(node, name string) driver.Driver {
	return func(node, name string) driver.Driver {
		return driver.Proxy(func(ctx context.Context, call *driver.Call) error {
			if call.Local {
				return onlyLocal(node, call)
			}
			request, err := encode(name, call)
			if err != nil {
				return err
			}
			reply, err := carry(ctx, node, keyOf(name, call), request)
			if err != nil {
				return err
			}
			return readReply(reply, call)
		})
	}
}

// keyOf gives all calls that change a volume one key, so that a later one replaces
// an earlier one that its caller could not withdraw. Any other call gets a key of
// its own, with a dot in front, which no built-in volume's name has.
func keyOf(name string, call *driver.Call) string {
	if call.ReadOnly {
		return name + "/." + rand.Text()
	}
	return name + "/" + call.Handle
}

func readReply(reply etcd.Reply, call *driver.Call) error {
	if reply.Error == nil {
		return json.Unmarshal(reply.Result, call.Result)
	}
	failure := new(driver.Error)
	if err := json.Unmarshal(reply.Error, failure); err != nil {
		return err
	}
	return failure
}

// Handler returns this node's end of the calls. lookup gives nil for a driver that
// other nodes may not call.
func Handler(node string, lookup func(name string) driver.Driver) etcd.Handler {
	return func(ctx context.Context, request []byte) etcd.Reply {
		result, err := perform(ctx, node, lookup, request)
		if err != nil {
			failure, _ := json.Marshal(driver.Flatten(err)) // strings and numbers always encode
			return etcd.Reply{Error: failure}
		}
		return etcd.Reply{Result: result}
	}
}

func perform(ctx context.Context, node string, lookup func(string) driver.Driver, request []byte) (json.RawMessage, error) {
	name, call, err := decode(request)
	if err != nil {
		return nil, fmt.Errorf("node %s cannot read the controller's call (%w): run the same version of belay on both", node, err)
	}
	if call.Local {
		return nil, onlyLocal(node, call)
	}
	local := lookup(name)
	if local == nil {
		return nil, fmt.Errorf("node %s has no driver %s", node, name)
	}
	if err := call.On(ctx, local); err != nil {
		return nil, err
	}
	return json.Marshal(call.Result)
}

func onlyLocal(node string, call *driver.Call) error {
	return &driver.Error{Code: driver.Unimplemented, Message: fmt.Sprintf("only node %s itself can %s a volume there", node, call.Name)}
}
