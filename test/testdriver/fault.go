package testdriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Fault makes calls go wrong. A call takes the oldest fault that matches it, and
// one that both stalls and fails does so in that order.
type Fault struct {
	// Method is empty for every call that changes a volume.
	Method Method
	// Volume is a handle, or empty for all.
	Volume string
	// Times is how many calls are hit, or zero for all until Clear.
	Times int
	// After puts the stall or the failure after the work instead of before it.
	After bool

	// Stall holds a call until Release, or until its caller has gone.
	Stall bool
	// Late holds a call until Release even if its caller has gone, and then lets it land.
	Late bool
	// Code, unless OK, fails the call with Message.
	Code    codes.Code
	Message string
	// EchoSecrets adds the request's secrets and mount flags to Message.
	EchoSecrets bool
	// Lie answers OK without doing the work. The caller is not blamed for what it
	// does in that belief: after such a stage, a publish binds the bare staging
	// directory. A CreateVolume gives no volume, and a Probe says "not ready".
	Lie bool
}

func (f Fault) check() error {
	known := f.Method == ""
	for _, service := range []grpc.ServiceDesc{csi.Identity_ServiceDesc, csi.Controller_ServiceDesc, csi.Node_ServiceDesc} {
		known = known || slices.ContainsFunc(service.Methods, func(m grpc.MethodDesc) bool { return m.MethodName == string(f.Method) })
	}
	switch {
	case !known:
		return fmt.Errorf("CSI has no call %q; name one such as %s", f.Method, Stage)
	case !f.stalls() && !f.Lie && f.Code == codes.OK:
		return errors.New("the fault does nothing; make it stall, land late, lie or fail with a code")
	case f.Times < 0:
		return errors.New("a fault cannot hit a negative number of calls")
	}
	return nil
}

func (f Fault) stalls() bool { return f.Stall || f.Late }

func (f Fault) matches(c Call) bool {
	return (f.Method == c.Method || f.Method == "" && c.Method.changes()) && (f.Volume == "" || f.Volume == c.Volume)
}

// faults holds the faults in force and the calls that they have stalled.
type faults struct {
	mu      sync.Mutex
	active  []*Fault
	stalled map[string]*call
}

func (fs *faults) add(f Fault) error {
	if err := f.check(); err != nil {
		return err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.active = append(fs.active, &f)
	return nil
}

// assign gives a call its fault, if one matches.
func (fs *faults) assign(c *call) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	i := slices.IndexFunc(fs.active, func(f *Fault) bool { return f.matches(c.Call) })
	if i < 0 {
		return
	}
	f := fs.active[i]
	c.fault = *f
	if f.Times == 1 {
		fs.active = slices.Delete(fs.active, i, i+1)
	} else if f.Times > 1 {
		f.Times--
	}
	// It is listed from now on, so that a release cannot slip by before it stalls.
	if f.stalls() {
		c.released = make(chan struct{})
		fs.stalled[c.ID] = c
	}
}

// strike stalls and fails a call, as its fault says.
func (fs *faults) strike(ctx context.Context, c *call) error {
	if c.fault.stalls() {
		if c.fault.Late {
			ctx = context.WithoutCancel(ctx)
		}
		if err := fs.stall(ctx, c); err != nil {
			return err
		}
	}
	message := cmp.Or(c.fault.Message, "injected fault")
	if c.fault.EchoSecrets {
		message += fmt.Sprintf(" (secrets %v, quoted %q, mount flags %v)", c.secrets, c.secrets, c.MountFlags)
	}
	return status.Error(c.fault.Code, message)
}

func (fs *faults) stall(ctx context.Context, c *call) error {
	fs.mu.Lock()
	snapshot := c.Call
	c.stalledAs = &snapshot
	fs.mu.Unlock()
	select {
	case <-c.released:
		return nil
	case <-ctx.Done():
		fs.mu.Lock()
		defer fs.mu.Unlock()
		delete(fs.stalled, c.ID)
		return status.FromContextError(ctx.Err()).Err()
	}
}

func (fs *faults) waiting() []Call {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	var calls []Call
	for _, c := range fs.stalled {
		if c.stalledAs != nil {
			calls = append(calls, *c.stalledAs)
		}
	}
	slices.SortFunc(calls, func(a, b Call) int { return a.Start.Compare(b.Start) })
	return calls
}

// release withdraws the faults that stall, or all, and waits for the stalled
// calls to end.
func (fs *faults) release(all bool) {
	fs.mu.Lock()
	fs.active = slices.DeleteFunc(fs.active, func(f *Fault) bool { return all || f.stalls() })
	calls := slices.Collect(maps.Values(fs.stalled))
	clear(fs.stalled)
	fs.mu.Unlock()
	for _, c := range calls {
		close(c.released)
	}
	for _, c := range calls {
		<-c.ended
	}
}
