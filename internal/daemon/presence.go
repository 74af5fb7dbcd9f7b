package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/store/etcd"
)

// leasePatience is how long a request waits for a dead node's lease to run out.
const leasePatience = etcd.DefaultTTL + 5*time.Second

var errEarlierBoot = errors.New("this node's lease from before its reboot has yet to run out")

// outwaitEarlierBoot waits for a lease from another boot to run out, since only
// time tells this machine's own from that of a copy which is running.
func (m *member) outwaitEarlierBoot() error {
	life, err := m.config.Root.Life()
	if err != nil {
		return err
	}
	m.client.SetLife(life)
	switch err := m.client.CheckVacant(m.ctx, m.identity.Node, m.identity.Root); {
	case errors.Is(err, etcd.ErrNameTaken):
		return nil // joining says more exactly what to do
	case !errors.Is(err, etcd.ErrPresent):
		return err
	}
	m.config.Log.Info("waiting for this node's lease from another boot to run out")
	err = m.outwait(m.ctx, m.identity.Node)
	if errors.Is(err, etcd.ErrPresent) {
		m.cutOff(errEarlierBoot)
		err = m.client.Outwait(m.ctx, m.identity.Node)
	}
	if errors.Is(err, etcd.ErrAlive) {
		// Unless that is remembered, a restart would slip in when the other next stops.
		return refusedEntry{m.config.Root.NoteTwin()}
	}
	return err
}

// outwait is etcd.ErrPresent if the lease is neither gone nor renewed in leasePatience.
func (m *member) outwait(ctx context.Context, node string) error {
	patient, cancel := context.WithTimeout(ctx, leasePatience)
	defer cancel()
	err := m.client.Outwait(patient, node)
	if err != nil && patient.Err() != nil && ctx.Err() == nil {
		return etcd.ErrPresent
	}
	return err
}

// Fence records the word that a node is off, once its lease bears that out.
func (m *member) Fence(ctx context.Context, node, by string, now time.Time) error {
	if err := m.gate.reasons(ctx).writes; err != nil {
		return err
	}
	refusal := &api.Error{Code: api.CodeConflict, Ref: api.Ref{Kind: api.KindNode, Name: node}}
	for {
		err := cluster.Fence(ctx, m.client.WhileAbsent(node), node, by, now)
		if !errors.Is(err, etcd.ErrPresent) {
			return err
		}
		switch err := m.outwait(ctx, node); {
		case errors.Is(err, etcd.ErrAlive):
			refusal.Message = fmt.Sprintf("is running, and in touch with the store; power it off first or, to move its volumes, run belay node drain %s", node)
			return refusal
		case errors.Is(err, etcd.ErrPresent):
			refusal.Message = "still has its lease, so it may be running; once it is off, wait for its --lease to run out and fence it again"
			return refusal
		case err != nil:
			return err
		}
	}
}
