package member

import (
	"context"
	"errors"
	"time"

	"github.com/belay-storage/belay/internal/core/store"
)

// signal wakes a goroutine. Several sends while that is busy count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// errLater asks onSignal to try again, for work that waits on something which sends no signal.
var errLater = errors.New("not yet")

// onSignal does the work after each signal, and repeats it until it succeeds. It
// logs each new error with the message failure.
func (m *Member) onSignal(ctx context.Context, wake signal, failure string, work func() error) {
	var retry <-chan time.Time
	var logged string
	for pause := firstReconnect; ; {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-retry:
		}
		err := work()
		if err == nil || ctx.Err() != nil {
			retry, pause, logged = nil, firstReconnect, ""
			continue
		}
		retry, pause = time.After(pause), min(2*pause, time.Minute)
		if !errors.Is(err, errLater) && !errors.Is(err, store.ErrConflict) && err.Error() != logged {
			logged = err.Error()
			m.Log.Warn(failure, "error", err)
		}
	}
}
