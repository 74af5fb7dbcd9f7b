package metrics

import (
	"context"
	"time"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
)

var codes = map[driver.Code]string{
	driver.Failed: "failed", driver.NotFound: "not_found", driver.Rejected: "rejected",
	driver.Unimplemented: "unimplemented", driver.Busy: "busy", driver.Exhausted: "exhausted",
}

// Driver notes that a driver has connected, and returns it with its calls timed.
// A nil one has gone.
func (n *Node) Driver(name string, connected *driver.Connected) *driver.Connected {
	if connected == nil {
		n.connected.WithLabelValues(name).Set(0)
		return nil
	}
	n.connected.WithLabelValues(name).Set(1)
	timed := *connected
	timed.Driver = n.timed(name, connected.Driver)
	return &timed
}

func (n *Node) timed(name string, next driver.Driver) driver.Proxy {
	return func(ctx context.Context, call *driver.Call) error {
		if call.Step == "" {
			return call.On(ctx, next)
		}
		began := time.Now()
		err := call.On(ctx, next)
		n.durations.WithLabelValues(name, string(call.Step)).Observe(time.Since(began).Seconds())
		if err == nil {
			return nil
		}
		code := codes[driver.CodeOf(err)]
		// The driver may notice the deadline before this process's context does.
		if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
			code = "timeout"
		}
		n.failures.WithLabelValues(name, string(call.Step), code).Inc()
		if driver.Kept(err) {
			n.refusals.Inc()
		}
		return err
	}
}

// Host returns the host with its refusals to remove a mount point counted.
func (n *Node) Host(host node.Host) node.Host { return countedHost{host, n} }

type countedHost struct {
	node.Host
	metrics *Node
}

func (h countedHost) Clear(ctx context.Context, point layout.Point) (string, error) {
	quarantined, err := h.Host.Clear(ctx, point)
	if driver.CodeOf(err) == driver.Busy {
		h.metrics.refusals.Inc()
	}
	return quarantined, err
}
