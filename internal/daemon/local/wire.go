package local

import (
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/store"
)

// Wiring is what differs between a single host's machine and a cluster node's.
type Wiring struct {
	API apiserver.Config
	// NodeStore is what the node reads and writes. Sole says that no other node shares it.
	NodeStore store.Store
	Sole      bool
	// DriversChanged runs in the loop after a driver has come or gone.
	DriversChanged func()
}

// Wire makes the API's service, recovers the node and connects the drivers. The
// order matters: the node's notes wake the service, and drivers are given to the node.
func (m *Machine) Wire(w Wiring) error {
	m.Service = apiserver.New(w.API)
	if err := m.recoverNode(w.NodeStore, w.Sole); err != nil {
		return err
	}
	return m.connectDrivers(w.DriversChanged)
}
