package testdriver

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"
)

// patience is so long that running out of it cannot be a slow machine.
const patience = 90 * time.Second

// order is the one request of a connection to the control socket. An empty one
// only asks for the stalled calls.
type order struct {
	Inject         *Fault
	Release, Clear bool
}

type reply struct {
	Stalled []Call
	Error   string
}

func serveControl(listener net.Listener, fs *faults) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			var o order
			err := json.NewDecoder(conn).Decode(&o)
			if err == nil && o.Inject != nil {
				err = fs.add(*o.Inject)
			}
			if o.Release || o.Clear {
				fs.release(o.Clear)
			}
			r := reply{Stalled: fs.waiting()}
			if err != nil {
				r.Error = err.Error()
			}
			_ = json.NewEncoder(conn).Encode(r) // the client reports a missing reply
		}()
	}
}

// send gives an order to the driver that runs with this configuration, and
// returns the calls that it has stalled.
func (c Config) send(o order) ([]Call, error) {
	conn, err := atSocket(c.controlSocket(), net.Dial)
	if err != nil {
		return nil, fmt.Errorf("the driver is not running: %w", err)
	}
	defer conn.Close()
	if err := errors.Join(conn.SetDeadline(time.Now().Add(patience)), json.NewEncoder(conn).Encode(o)); err != nil {
		return nil, err
	}
	var r reply
	if err := json.NewDecoder(conn).Decode(&r); err != nil {
		return nil, err
	}
	if r.Error != "" {
		return nil, errors.New(r.Error)
	}
	return r.Stalled, nil
}

// await waits until the driver runs and has stalled at least n calls, or exited
// is closed.
func (c Config) await(n int, exited <-chan struct{}) ([]Call, error) {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		stalled, err := c.send(order{})
		if err == nil && len(stalled) < n {
			err = fmt.Errorf("%d calls are stalled, not %d", len(stalled), n)
		}
		if err == nil || time.Now().After(deadline) {
			return stalled, err
		}
		select {
		case <-exited:
			return nil, errors.New("the driver has exited")
		case <-time.After(pause):
		}
	}
}
