package local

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
	"github.com/belay-storage/belay/internal/driver/disk"
	"github.com/belay-storage/belay/internal/linux/flight"
)

// conditionPatience bounds the wait for a pool that may be hung.
const conditionPatience = 5 * time.Second

// diskWatch is what a daemon knows of its disk volumes' troubles.
type diskWatch struct {
	questions flight.Group[string, map[string]disk.Condition]

	mu sync.Mutex
	// warnings holds, by handle, those that have been logged and still apply.
	warnings map[string][]string
}

// DiskConditions implements apiserver.Disks.
func (m *Machine) DiskConditions(ctx context.Context, handles ...string) (map[string]disk.Condition, error) {
	if m.Path == "" { // the root does not exist
		return nil, nil
	}
	conditions, err := m.disks.questions.Ask(ctx, strings.Join(handles, "/"), conditionPatience, func() (map[string]disk.Condition, error) {
		return m.Helper.DiskConditions(m.Ctx, handles...)
	})
	if errors.Is(err, flight.ErrNoAnswer) {
		err = errors.New("its pool does not answer; check that disk")
	}
	return conditions, err
}

// CheckDisk implements apiserver.Disks.
func (m *Machine) CheckDisk(ctx context.Context, request disk.CheckRequest) (api.Check, error) {
	result, err := m.Helper.CheckDisk(ctx, request)
	if err != nil || !request.Repair {
		return result, err
	}
	m.Log.Info("a volume was checked for repair", "volume", request.Handle, "state", result.State, "copy", result.Copy)
	m.watchDisks(ctx, request.Handle)
	// This ends the backoff of a workload that waits for the repair.
	m.Loop.Do(func() { m.Node.SetDriver(builtin.Disk, m.Connected[builtin.Disk]) })
	return result, nil
}

// Refresh implements apiserver.Disks. A daemon that only reads believes the mount
// table, which does not show that a volume's data has left its place in the pool.
func (m *Machine) Refresh(ctx context.Context) {
	if !m.ReadOnly {
		return
	}
	var pooled []node.Expectation
	m.Loop.Do(func() {
		pooled = slices.DeleteFunc(m.Node.Checklist(), func(e node.Expectation) bool { return e.Handle == "" })
	})
	if len(pooled) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, measurePatience)
	defer cancel()
	healthy, _ := m.Helper.ProbeAll(ctx, pooled) // without an answer, the mount table is believed
	for i, ok := range healthy {
		if ok {
			continue
		}
		var tasks []engine.Task
		m.Loop.Do(func() { tasks = m.Node.CheckVolume(pooled[i].Point.Volume) })
		for _, task := range tasks {
			err := task.Run(ctx)
			m.Loop.Do(func() { task.Done(err) })
		}
	}
}

// watchDisks logs each new trouble of those volumes or, with no handle, of all.
func (m *Machine) watchDisks(ctx context.Context, handles ...string) {
	conditions, err := m.DiskConditions(ctx, handles...)
	if err != nil {
		return // the next audit asks again
	}
	w := &m.disks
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
				m.Log.Error(warning)
			}
		}
	}
	w.warnings = next
}

func (w *diskWatch) current() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(w.warnings))...)))
}

// watched has the disk driver's volumes looked at after the calls that can find or end a
// trouble. A release that finds a lost write succeeds, so its error cannot tell.
func (m *Machine) watched(builtIn driver.Connected) *driver.Connected {
	if builtIn.Info.Name == builtin.Dir || builtIn.Info.Name == builtin.Disk {
		builtIn = m.reported(builtIn)
	}
	if builtIn.Info.Name != builtin.Disk {
		return &builtIn
	}
	disks := builtIn.Driver
	builtIn.Driver = driver.Proxy(func(ctx context.Context, call *driver.Call) error {
		if call.Step == api.StepUnstage || call.Name == driver.DeleteName {
			defer m.watchDisks(ctx, call.Handle)
		}
		return call.On(ctx, disks)
	})
	return &builtIn
}
