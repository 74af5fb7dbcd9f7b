package docker

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/belay-storage/belay/api"
)

// stuck is the error of a wait that was given up. It has belay's reason for the delay.
type stuck struct{ api.Pending }

func (s stuck) Error() string {
	if s.Step == "" {
		return s.Reason
	}
	return string(s.Step) + ": " + s.Reason
}

// await waits for as long as a step is merely slow. It gives up once a step has had a
// reason to wait, such as a driver's error, for longer than limit, or is refused.
func await(ctx context.Context, wait func(context.Context, []api.Ref, func(api.Progress)) error, ref api.Ref, limit time.Duration) error {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := time.AfterFunc(longCall, cancel)
	defer timer.Stop()
	var last api.Pending
	err := wait(waiting, []api.Ref{ref}, func(progress api.Progress) {
		if len(progress.Pending) == 0 {
			return
		}
		switch now := progress.Pending[0]; {
		case now.Reason == "":
			timer.Stop()
		case last.Reason == "" || now.Step != last.Step:
			timer.Reset(limit)
		}
		last = progress.Pending[0]
	})
	switch {
	case err != nil && last.Refused:
		return stuck{last}
	case err == nil || waiting.Err() == nil:
		return err
	case ctx.Err() == nil:
		return stuck{last}
	default:
		return fmt.Errorf("%s has not ended; belay goes on, so try again", cmp.Or(string(last.Step), "the request"))
	}
}

// waitBriefly gives a quick teardown time to end before the caller is answered. A slow one
// goes on by itself.
func (p *plugin) waitBriefly(ref api.Ref) {
	ctx, cancel := context.WithTimeout(p.ctx, shortCall)
	defer cancel()
	_ = p.Client.WaitGone(ctx, []api.Ref{ref}, nil)
}
