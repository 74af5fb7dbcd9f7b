package run

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/agent/helper"
)

// watchDelay spares a short command the cost of the process that watches.
const watchDelay = 50 * time.Millisecond

// watchRoom has the trash give way to the command's writes, since no daemon may be running meanwhile.
func (j *job) watchRoom(ctx context.Context) (stop func()) {
	if !slices.ContainsFunc(j.binds, func(b bind) bool { return !b.ReadOnly }) {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	timer := time.AfterFunc(watchDelay, func() {
		if err := helper.WatchRoom(ctx, j.Root); err != nil {
			j.Report(fmt.Errorf("the trash may not give way if the command fills a pool: %w", err))
		}
	})
	return func() {
		timer.Stop()
		cancel()
	}
}
