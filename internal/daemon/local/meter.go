package local

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/meter"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/flight"
)

const (
	// poolBudget is how long the helper goes on measuring a pool's volumes.
	poolBudget = 700 * time.Millisecond
	// poolPatience is only for a pool that hangs after it has answered its probe.
	poolPatience = 2 * time.Second
)

// rest is the Rest of a meter.Request.
type rest int

const (
	forPerson  rest = 10
	unattended rest = 1000
)

// Pools implements apiserver.Meter.
func (m *Machine) Pools(ctx context.Context) ([]api.Pool, error) { return m.pools(ctx, forPerson) }

func (m *Machine) pools(ctx context.Context, reuse rest) ([]api.Pool, error) {
	if m.Path == "" { // the root does not exist
		return nil, nil
	}
	pools, err := pool.All(m.Path)
	figures := make([]api.Pool, len(pools))
	var all sync.WaitGroup
	for i, p := range pools {
		all.Go(func() {
			found, err := m.meters.pools.Ask(ctx, p, poolPatience, func() (api.Pool, error) {
				return m.Helper.MeasurePool(m.Ctx, meter.Request{Pool: p, Budget: poolBudget, Rest: int(reuse)})
			})
			if err != nil {
				found = api.Pool{Reason: poolTrouble(p, err)}
			}
			found.Node, found.Path = m.Identity.Node, p.Path
			figures[i] = found
		})
	}
	all.Wait()
	return figures, err
}

func poolTrouble(p pool.Pool, err error) string {
	if errors.Is(err, flight.ErrNoAnswer) {
		return fmt.Sprintf("the pool %s does not answer; check that disk", p.Path)
	}
	return err.Error()
}

// batch is the volumes of one pool that a listing asks for, and where their answers go.
type batch struct {
	meter.Request
	dirs, images []*api.Usage
}

func (b *batch) add(source model.Source, answer *api.Usage) {
	if source.Driver == builtin.Dir {
		b.Dirs, b.dirs = append(b.Dirs, source.Handle), append(b.dirs, answer)
	} else {
		b.Images, b.images = append(b.Images, source.Handle), append(b.images, answer)
	}
}

// measureBatch makes one call for all of a pool's volumes.
func (m *Machine) measureBatch(ctx context.Context, poolID string, b *batch, reuse rest) {
	p, err := pool.Of(m.Path, builtin.Handle("", poolID))
	var usages meter.Usages
	if err == nil {
		b.Pool, b.Budget, b.Rest = p, poolBudget, int(reuse)
		question := strings.Join(b.Dirs, "/") + "\x00" + strings.Join(b.Images, "/")
		usages, err = m.meters.batches.Ask(ctx, question, poolPatience, func() (meter.Usages, error) {
			return m.Helper.MeasureVolumes(m.Ctx, b.Request)
		})
	}
	fill := func(answers []*api.Usage, found []api.Usage) {
		for i, answer := range answers {
			if err != nil {
				*answer = api.Usage{State: api.UsageUnknown, Reason: poolTrouble(p, err)}
			} else {
				*answer = found[i]
			}
		}
	}
	fill(b.dirs, usages.Dirs)
	fill(b.images, usages.Images)
}
