package helper

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/scrub"
	"github.com/belay-storage/belay/internal/driver/catalog"
)

// Drivers returns the built-in drivers, each of which runs in the helper.
func (c *Client) Drivers() []driver.Connected {
	drivers := catalog.Drivers(c.root)
	for i := range drivers {
		drivers[i].Driver = c.driver(drivers[i].Info.Name)
	}
	return drivers
}

// builtIn returns the drivers of a root by name. Only the helper may call them.
func builtIn(root string) map[string]driver.Driver {
	drivers := map[string]driver.Driver{}
	for _, connected := range catalog.Drivers(root) {
		drivers[connected.Info.Name] = connected.Driver
	}
	return drivers
}

// driver is the parent's end of every call to a built-in driver.
func (c *Client) driver(name string) driver.Proxy {
	return func(ctx context.Context, call *driver.Call) error {
		if err := call.Check(c.builtIn[name]); err != nil {
			return err
		}
		if call.Destroys {
			defer c.countDestruction()
		}
		to := route{client: c, driver: name, repeat: call.ReadOnly}
		if !call.ReadOnly {
			to.volume = layout.VolumeID(name, call.Handle)
		}
		return hideSecrets(to.send(ctx, call.Name, call.Request, call.Result), call.Subject)
	}
}

// callDriver is the helper's end.
func (s *server) callDriver(ctx context.Context, message request) (json.RawMessage, error) {
	call, err := driver.Decode(message.Method, message.Body)
	if err != nil {
		return nil, err
	}
	// A driver looks for a volume's users in /proc, and trusts it to show them all.
	if call.Destroys {
		if err := s.host.CheckUsersVisible(); err != nil {
			return nil, err
		}
	}
	if err := verifyData(s.root, message.Driver, call); err != nil {
		return nil, err
	}
	err = call.On(ctx, s.drivers[message.Driver])
	result, marshalErr := json.Marshal(call.Result)
	return result, errors.Join(err, marshalErr)
}

// hideSecrets cleans an error, which may quote the kernel or a mount program.
func hideSecrets(err error, subject driver.Subject) error {
	if err == nil {
		return nil
	}
	message := scrub.Known(err.Error(), scrub.Values(nil, subject.MountOptions, subject.Settings))
	if message == err.Error() {
		return err
	}
	clean := driver.Flatten(err)
	clean.Message = message
	return clean
}
