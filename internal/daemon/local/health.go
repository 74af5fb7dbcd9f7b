package local

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/linux/flight"
)

const healthPatience = 5 * time.Second

// Healthy fails if the engine takes no turn, the helper does not answer, or the
// journal or the store's file takes no writes. It touches no volume, driver
// or network, since a restart would mend none of those.
func (m *Machine) Healthy(ctx context.Context, storeWritable func() error) error {
	ctx, cancel := context.WithTimeout(ctx, healthPatience)
	defer cancel()
	if !m.Loop.Turn(ctx) {
		return errors.New("the engine does not answer")
	}
	_, err := m.checks.Ask(ctx, "helper", healthPatience, func() (struct{}, error) {
		m.Helper.Ping(m.Ctx)
		return struct{}{}, nil
	})
	if err != nil {
		return errors.New("the helper process does not answer; restart belay")
	}
	if err := m.writable(ctx, "journal", m.journal.Writable); err != nil {
		return err
	}
	return m.writable(ctx, "store", storeWritable)
}

// writable checks one of the root's files. Every volume waits for their writes, and
// no deadline ends one.
func (m *Machine) writable(ctx context.Context, name string, check func() error) error {
	_, err := m.checks.Ask(ctx, name, healthPatience, func() (struct{}, error) { return struct{}{}, check() })
	switch {
	case errors.Is(err, flight.ErrNoAnswer):
		return fmt.Errorf("a write to the %s does not return; check the root's disk", name)
	case err != nil:
		return fmt.Errorf("the %s takes no writes: %w", name, err)
	default:
		return nil
	}
}
