package local

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/driver/csi"
)

// driverGrace is how long AwaitDrivers waits.
const driverGrace = 300 * time.Millisecond

// connectDrivers gives the planners the built-in drivers, and each CSI driver as
// it comes and goes. It calls changed, in the loop, after each.
func (m *Machine) connectDrivers(changed func()) error {
	set := func(name string, connected *driver.Connected) { m.setDriver(name, connected, changed) }
	for _, builtIn := range m.Helper.Drivers() {
		set(builtIn.Info.Name, m.watched(builtIn))
	}
	if m.Root == nil {
		return nil
	}
	watcher, err := csi.Watch(filepath.Join(m.Path, layout.Drivers), m.Log, m.secretValues, set)
	if err != nil {
		return fmt.Errorf("watch for drivers: %w", err)
	}
	m.watcher = watcher
	return nil
}

// secretValues is a csi.SecretValues.
func (m *Machine) secretValues(ctx context.Context) ([]string, error) {
	entries, _, err := m.Store.List(ctx, model.Prefix(api.KindSecret, ""))
	var values []string
	for _, entry := range entries {
		// One that this node cannot read was never sent from here.
		if secret, _ := store.Decode[api.Data](entry); secret != nil {
			for _, value := range secret.Values {
				values = append(values, string(value))
			}
		}
	}
	return values, err
}

// AwaitDrivers gives the CSI drivers a moment to answer, so that a single command
// does not report one as missing that is merely not yet connected.
func (m *Machine) AwaitDrivers(ctx context.Context) {
	if m.watcher == nil {
		return
	}
	select {
	case <-m.watcher.Settled():
	case <-time.After(driverGrace):
	case <-ctx.Done():
	}
}

func (m *Machine) setDriver(name string, connected *driver.Connected, changed func()) {
	if m.Metrics != nil {
		connected = m.Metrics.Driver(name, connected)
	}
	m.Loop.Do(func() {
		m.Connected[name] = connected
		if connected == nil {
			delete(m.Connected, name)
		}
		m.Node.SetDriver(name, connected)
		if m.Controller != nil {
			m.Controller.SetDriver(name, connected)
		}
		changed()
	})
	m.Service.Changed("")
}

// Drivers implements apiserver.Local.
func (m *Machine) Drivers() []api.Driver {
	found := map[string]*api.Driver{}
	m.Loop.Do(func() {
		for name, connected := range m.Connected {
			found[name] = describeDriver(connected.Info)
		}
	})
	if m.watcher != nil {
		for _, socket := range m.watcher.Sockets() {
			name := socket.Driver
			if name == "" {
				name = strings.TrimSuffix(filepath.Base(socket.Path), ".sock")
			}
			if found[name] == nil {
				found[name] = &api.Driver{Meta: api.Meta{Name: name}}
				found[name].Status.State = api.StateWaiting
			}
			if status := &found[name].Status; status.Socket == "" || socket.Err != "" {
				status.Socket, status.Reason = socket.Path, socket.Err
			}
		}
	}
	var drivers []api.Driver
	for _, name := range slices.Sorted(maps.Keys(found)) {
		drivers = append(drivers, *found[name])
	}
	return drivers
}

func describeDriver(info model.DriverInfo) *api.Driver {
	d := &api.Driver{Meta: api.Meta{Name: info.Name}}
	d.Status.State, d.Status.Version, d.Status.MaxVolumes = api.StateReady, info.Version, info.MaxVolumes
	_, d.Status.BuiltIn = builtin.Lookup(info.Name)
	for i, has := range []bool{info.Provisions, info.Attaches, info.Stages} {
		if has {
			d.Status.Steps = append(d.Status.Steps, []api.Step{api.StepProvision, api.StepAttach, api.StepStage}[i])
		}
	}
	return d
}
