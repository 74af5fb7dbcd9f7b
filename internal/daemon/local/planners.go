package local

import (
	"cmp"

	"github.com/belay-storage/belay/internal/core/controller"
	"github.com/belay-storage/belay/internal/core/store"
)

// HearAsNode gives the node a batch of its own keys. It runs in the loop.
func (m *Machine) HearAsNode(batch store.Batch) {
	m.Node.Hear(m.Identity.Store, batch)
	m.noteOwners(batch)
	m.noteGrowing(batch)
}

// Wake wakes the requests that wait on the keys of a batch.
func (m *Machine) Wake(batch store.Batch) {
	if batch.Reset {
		m.Service.Changed("")
		return
	}
	for _, entry := range batch.Entries {
		m.Service.Changed(entry.Key)
	}
}

// NewController completes a controller's settings, and loads it with a store's
// first batch. It runs beside the loop, so that requests need not wait for it.
func (m *Machine) NewController(config controller.Config, first store.Batch) *controller.Controller {
	config.Cluster, config.Node, config.Engine = m.Identity.Cluster, m.Identity.Node, m.Loop.Engine()
	config.Board, config.Recorded, config.Records = cmp.Or(config.Board, m.Board), m.Node.Recorded, m.Helper.Records()
	if m.Brief {
		config.Serving = m.Node.Serving
	}
	controller := controller.New(config)
	controller.Load(first)
	return controller
}

// StartController sets a controller to work as this machine's. It runs in the loop.
func (m *Machine) StartController(controller *controller.Controller) {
	for name, connected := range m.Connected {
		controller.SetDriver(name, connected)
	}
	controller.Begin()
	m.Controller = controller
}

// StopController ends the machine's controller, if it has one. It runs in the loop.
func (m *Machine) StopController() {
	if m.Controller != nil {
		m.Controller.Stop()
		m.Controller = nil
	}
}
