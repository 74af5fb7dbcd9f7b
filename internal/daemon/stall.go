package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/daemon/flight"
)

const healthPatience = 5 * time.Second

// ownFile is the journal or the embedded store. Every volume waits for their
// writes, and no deadline ends one.
type ownFile interface{ Writable() error }

// Healthy fails if the daemon has stalled as a whole: its engine takes no turn,
// its helper does not answer, or a write to its own files does not return or has
// broken them. It touches no volume, driver or network, since a restart would
// mend none of those.
func (d *Daemon) Healthy(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, healthPatience)
	defer cancel()
	if err := d.responsive(ctx); err != nil {
		return err
	}
	if _, err := d.checks.Ask(ctx, "helper", healthPatience, func() (struct{}, error) {
		d.helper.Ping(d.ctx)
		return struct{}{}, nil
	}); err != nil {
		return errors.New("the helper process does not answer; restart belay")
	}
	if err := d.writable(ctx, "journal", d.journal); err != nil {
		return err
	}
	if embedded, ok := d.store.(ownFile); ok {
		return d.writable(ctx, "store", embedded)
	}
	return nil
}

func (d *Daemon) writable(ctx context.Context, name string, file ownFile) error {
	_, err := d.checks.Ask(ctx, name, healthPatience, func() (struct{}, error) { return struct{}{}, file.Writable() })
	switch {
	case errors.Is(err, flight.ErrNoAnswer):
		return fmt.Errorf("a write to the %s does not return; check the root's disk", name)
	case err != nil:
		return fmt.Errorf("the %s takes no writes: %w", name, err)
	default:
		return nil
	}
}
