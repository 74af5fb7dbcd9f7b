package helper

import (
	"context"
	"errors"
)

// lives bounds the helpers that one call is put to, in case it is what kills them.
const lives = 3

// insist is ask for a call that changes nothing, and that a user may be waiting
// on: the helper's death says nothing of the volume, so its successor is asked.
func (m method[In, Out]) insist(ctx context.Context, to route, in In) (out Out, err error) {
	for range lives {
		if out, err = m.ask(ctx, to, in); !errors.Is(err, errDied) {
			break
		}
	}
	return out, err
}
