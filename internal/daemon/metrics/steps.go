package metrics

import (
	"context"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node"
)

// The steps that the API has no word for, since no workload waits at them.
const (
	stepReclaim api.Step = "reclaim"
	stepList    api.Step = "list"
)

var codes = map[driver.Code]string{
	driver.Failed: "failed", driver.NotFound: "not_found", driver.Rejected: "rejected",
	driver.Unimplemented: "unimplemented", driver.Busy: "busy",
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
	timed.Driver = timedDriver{n, name, connected.Driver}
	return &timed
}

// timedDriver does not embed its driver, so that a new call cannot go uncounted.
type timedDriver struct {
	metrics *Node
	name    string
	next    driver.Driver
}

func (d timedDriver) time(ctx context.Context, step api.Step, call func() error) error {
	began := time.Now()
	err := call()
	d.metrics.durations.WithLabelValues(d.name, string(step)).Observe(time.Since(began).Seconds())
	if err == nil {
		return nil
	}
	code := codes[driver.CodeOf(err)]
	// The far end may be the first to notice the deadline.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		code = "timeout"
	}
	d.metrics.failures.WithLabelValues(d.name, string(step), code).Inc()
	if driver.Kept(err) {
		d.metrics.refusals.Inc()
	}
	return err
}

func (d timedDriver) Create(ctx context.Context, r driver.CreateRequest) (created model.Created, err error) {
	err = d.time(ctx, api.StepProvision, func() error {
		created, err = d.next.Create(ctx, r)
		return err
	})
	return created, err
}

func (d timedDriver) Delete(ctx context.Context, r driver.DeleteRequest) error {
	return d.time(ctx, stepReclaim, func() error { return d.next.Delete(ctx, r) })
}

func (d timedDriver) Attach(ctx context.Context, r driver.AttachRequest) (attached map[string]string, err error) {
	err = d.time(ctx, api.StepAttach, func() error {
		attached, err = d.next.Attach(ctx, r)
		return err
	})
	return attached, err
}

func (d timedDriver) Detach(ctx context.Context, r driver.DetachRequest) error {
	return d.time(ctx, api.StepDetach, func() error { return d.next.Detach(ctx, r) })
}

func (d timedDriver) Attachments(ctx context.Context) (listed map[string][]string, err error) {
	err = d.time(ctx, stepList, func() error {
		listed, err = d.next.Attachments(ctx)
		return err
	})
	return listed, err
}

func (d timedDriver) Stage(ctx context.Context, r driver.MountRequest) error {
	return d.time(ctx, api.StepStage, func() error { return d.next.Stage(ctx, r) })
}

func (d timedDriver) Unstage(ctx context.Context, r driver.UnmountRequest) error {
	return d.time(ctx, api.StepUnstage, func() error { return d.next.Unstage(ctx, r) })
}

func (d timedDriver) Publish(ctx context.Context, r driver.MountRequest) error {
	return d.time(ctx, api.StepPublish, func() error { return d.next.Publish(ctx, r) })
}

func (d timedDriver) Unpublish(ctx context.Context, r driver.UnmountRequest) error {
	return d.time(ctx, api.StepUnpublish, func() error { return d.next.Unpublish(ctx, r) })
}

// Measure is no step, and is only passed on.
func (d timedDriver) Measure(ctx context.Context, r driver.MeasureRequest) (api.Usage, error) {
	return driver.Measure(ctx, d.next, r)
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
