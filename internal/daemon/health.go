package daemon

import (
	"context"
	"errors"
)

// ErrStalled is an engine that has stopped taking events. A stuck volume is not that.
var ErrStalled = errors.New("the engine does not answer")

// Responsive returns ErrStalled unless the engine takes a turn before ctx ends.
func (d *Daemon) Responsive(ctx context.Context) error {
	if !d.loop.Turn(ctx) {
		return ErrStalled
	}
	return nil
}
