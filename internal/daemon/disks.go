package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/daemon/flight"
	"github.com/belay-storage/belay/internal/driver/disk"
)

// conditionPatience bounds the wait for a pool that may be hung.
const conditionPatience = 5 * time.Second

// diskWatch is what a daemon knows of its disk volumes' troubles.
type diskWatch struct {
	questions flight.Group[string, map[string]disk.Condition]

	mu sync.Mutex
	// warnings holds, by handle, those that have been logged and still stand.
	warnings map[string][]string
}

// DiskConditions implements server.Disks.
func (l local) DiskConditions(ctx context.Context, handles ...string) (map[string]disk.Condition, error) {
	if l.path == "" { // the root does not exist
		return nil, nil
	}
	conditions, err := l.disks.questions.Ask(ctx, strings.Join(handles, "/"), conditionPatience, func() (map[string]disk.Condition, error) {
		return l.helper.DiskConditions(l.ctx, handles...)
	})
	if errors.Is(err, flight.ErrNoAnswer) {
		err = errors.New("its pool does not answer; check that disk")
	}
	return conditions, err
}

// CheckDisk implements server.Disks.
func (l local) CheckDisk(ctx context.Context, request disk.CheckRequest) (api.Check, error) {
	result, err := l.helper.CheckDisk(ctx, request)
	if err != nil || !request.Repair {
		return result, err
	}
	l.config.Log.Info("a volume was checked for repair", "volume", request.Handle, "state", result.State, "copy", result.Copy)
	l.watchDisks(ctx, request.Handle)
	// This ends the backoff of a workload that waits for the repair.
	l.loop.Do(func() { l.node.SetDriver(builtin.Disk, l.drivers[builtin.Disk]) })
	return result, nil
}

// Refresh implements server.Disks. A daemon that only reads believes the mount
// table, which does not show that a volume's data has left its place in the pool.
func (l local) Refresh(ctx context.Context) {
	if !l.passive() {
		return
	}
	var pooled []node.Expectation
	l.loop.Do(func() {
		pooled = slices.DeleteFunc(l.node.Checklist(), func(e node.Expectation) bool { return e.Handle == "" })
	})
	if len(pooled) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, measurePatience)
	defer cancel()
	healthy, _ := l.helper.Screen(ctx, pooled) // without an answer the mount table's word stands
	for i, ok := range healthy {
		if ok {
			continue
		}
		var tasks []engine.Task
		l.loop.Do(func() { tasks = l.node.CheckVolume(pooled[i].Point.Volume) })
		for _, task := range tasks {
			err := task.Run(ctx)
			l.loop.Do(func() { task.Done(err) })
		}
	}
}

// watchDisks logs each new trouble of those volumes or, with no handle, of all.
func (d *Daemon) watchDisks(ctx context.Context, handles ...string) {
	conditions, err := local{d}.DiskConditions(ctx, handles...)
	if err != nil {
		return // the next audit asks again
	}
	w := &d.disks
	w.mu.Lock()
	defer w.mu.Unlock()
	next := map[string][]string{}
	if len(handles) > 0 {
		maps.Copy(next, w.warnings)
	}
	for handle, condition := range conditions {
		delete(next, handle)
		for _, trouble := range condition.Troubles {
			warning := fmt.Sprintf("volume %s: %s", handle, trouble)
			next[handle] = append(next[handle], warning)
			if !slices.Contains(w.warnings[handle], warning) {
				d.config.Log.Error(warning)
			}
		}
	}
	w.warnings = next
}

func (w *diskWatch) standing() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(w.warnings))...)))
}

// watchedDisk looks at a volume after the calls that can find or end a trouble.
// A release that finds a lost write succeeds, so its error cannot tell.
type watchedDisk struct {
	driver.Driver
	daemon *Daemon
}

func (d *Daemon) watched(builtIn driver.Connected) *driver.Connected {
	if builtIn.Info.Name == builtin.Disk {
		builtIn.Driver = watchedDisk{builtIn.Driver, d}
	}
	return &builtIn
}

func (w watchedDisk) Unstage(ctx context.Context, request driver.UnmountRequest) error {
	defer w.daemon.watchDisks(ctx, request.Handle)
	return w.Driver.Unstage(ctx, request)
}

func (w watchedDisk) Delete(ctx context.Context, request driver.DeleteRequest) error {
	defer w.daemon.watchDisks(ctx, request.Handle)
	return w.Driver.Delete(ctx, request)
}
