package recovery

import (
	"context"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestLostMountIsNoticedWhileTheStoreTakesNoWrites(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.serve()
	r.Must(r.up(pod("db", memory)))
	path := r.Path("db", "memory")
	r.failWrites()
	if err := r.up(pod("new", scratch)); err == nil {
		t.Fatal("a request succeeded that could not be stored")
	}
	r.Must(unix.Unmount(path, 0))
	sandbox.Eventually(t, func() error {
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		noticed := false
		err := r.api.WaitReady(ctx, []api.Ref{workloadRef("db")}, func(p api.Progress) {
			if noticed = len(p.Pending) > 0; noticed {
				cancel()
			}
		})
		if noticed || len(r.Mounts()) > 0 {
			return nil
		}
		return errors.Join(err, errors.New("db is ready, and nothing is mounted"))
	})
}
