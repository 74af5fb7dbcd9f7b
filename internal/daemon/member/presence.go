package member

import (
	"context"
	"errors"
	"time"

	"github.com/belay-storage/belay/internal/store/etcd"
)

// leasePatience is how long a request waits for a dead node's lease to run out.
const leasePatience = etcd.DefaultTTL + 5*time.Second

var errEarlierBoot = errors.New("this node's lease from before its reboot has yet to run out")

// awaitEarlierLease waits for a lease from another boot to run out. If it is renewed
// instead, a copy of this root is running on another machine.
func (m *Member) awaitEarlierLease() error {
	life, err := m.Root.Life()
	if err != nil {
		return err
	}
	m.client.SetLife(life)
	switch err := m.client.CheckVacant(m.Ctx, m.Identity.Node, m.Identity.Root); {
	case errors.Is(err, etcd.ErrNameTaken):
		return nil // joining says more exactly what to do
	case !errors.Is(err, etcd.ErrPresent):
		return err
	}
	m.Log.Info("waiting for this node's lease from another boot to run out")
	err = m.awaitLease(m.Ctx, m.Identity.Node)
	if errors.Is(err, etcd.ErrPresent) {
		m.setAccess(errEarlierBoot)
		err = m.client.Outwait(m.Ctx, m.Identity.Node)
	}
	if errors.Is(err, etcd.ErrAlive) {
		// The root remembers this, or a restart could join while the copy is briefly stopped.
		return joinRefused{m.Root.NoteTwin()}
	}
	return err
}

// awaitLease is etcd.ErrPresent if the lease is neither gone nor renewed in leasePatience.
func (m *Member) awaitLease(ctx context.Context, node string) error {
	patient, cancel := context.WithTimeout(ctx, leasePatience)
	defer cancel()
	err := m.client.Outwait(patient, node)
	if err != nil && patient.Err() != nil && ctx.Err() == nil {
		return etcd.ErrPresent
	}
	return err
}
