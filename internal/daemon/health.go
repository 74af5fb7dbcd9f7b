package daemon

import (
	"context"
	"errors"
)

// errStalled is an engine that has stopped taking events. A stuck volume is not that.
var errStalled = errors.New("the engine does not answer")

// responsive returns errStalled unless the engine takes a turn before ctx ends.
func (d *Daemon) responsive(ctx context.Context) error {
	if !d.loop.Turn(ctx) {
		return errStalled
	}
	return nil
}
