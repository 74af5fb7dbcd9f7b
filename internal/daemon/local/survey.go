package local

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/controller/plan"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/daemon/metrics"
	"github.com/belay-storage/belay/internal/linux/flight"
)

// What nobody waits for is measured again after a rest that grows with the number of
// volumes, so that its cost does not.
const (
	restPerVolume = 300 * time.Millisecond
	longestRest   = 5 * time.Minute
)

func restFor(volumes int) time.Duration {
	return min(time.Duration(volumes)*restPerVolume, longestRest)
}

func volumesIn(pools []api.Pool) (count int) {
	for _, pool := range pools {
		count += pool.Volumes
	}
	return count
}

// surveys is what the scrapes of the metrics, and the reports of the pools, keep between them.
type surveys struct {
	running flight.Group[struct{}, *survey]
	last    atomic.Pointer[survey]
	// poolChanged wakes ReportPools.
	poolChanged chan struct{}
}

type survey struct {
	metrics.Space
	due time.Time
}

// Space implements metrics.Daemon.
func (m *Machine) Space(ctx context.Context) (metrics.Space, error) {
	last := m.surveys.last.Load()
	if last != nil && time.Now().Before(last.due) {
		return last.Space, nil
	}
	next, err := m.surveys.running.Ask(ctx, struct{}{}, scrapePatience, func() (*survey, error) {
		next := m.survey()
		m.surveys.last.Store(next)
		return next, nil
	})
	switch {
	case err == nil:
		return next.Space, nil
	case last != nil && time.Since(last.due) < longestRest:
		return last.Space, nil // a gap in a series would reset the alerts on it
	default:
		return metrics.Space{}, err
	}
}

// survey measures this node's pools, and the claims whose volumes are kept or mounted
// here. What cannot be listed is left out.
func (m *Machine) survey() *survey {
	ctx, cancel := context.WithTimeout(m.Ctx, auditCallLimit)
	defer cancel()
	pools := make(chan []api.Pool)
	go func() {
		found, _ := m.pools(ctx, unattended)
		pools <- found
	}()
	var mounted map[string]bool
	m.Loop.Do(func() { mounted = m.Node.PublishedVolumes() })
	claims, volumes, _ := m.Service.ClaimsOf(ctx, func(volume *model.Volume) bool {
		return volume.Node == m.Identity.Node || mounted[plan.SourceOf(volume).ID()]
	})
	for i, usage := range m.measure(m.Ctx, volumes, unattended) {
		claims[i].Status.Usage = &usage
	}
	space := metrics.Space{Claims: claims, Pools: <-pools}
	return &survey{space, time.Now().Add(restFor(max(len(claims), volumesIn(space.Pools))))}
}

// ReportPools keeps a note of this node's pools for the rest of the cluster, until Ctx ends.
func (m *Machine) ReportPools(interval time.Duration) {
	var said string
	var saidAt time.Time
	for reuse := unattended; m.Ctx.Err() == nil; {
		began := time.Now()
		pools, err := m.pools(m.Ctx, reuse)
		// A change that no table would show is worth a write to the cluster's store only now and then.
		if now := roughly(pools); err == nil && (now != said || began.Sub(saidAt) >= longestRest) {
			said, saidAt = now, began
			for i := range pools {
				pools[i].Reported = began.UTC()
			}
			m.Loop.Do(func() { m.Board.Set(model.PoolsPrefix+m.Identity.Node, model.Note{Pools: pools}, time.Now()) })
		}
		// This rest keeps a burst of changes from being spent on measuring.
		rest := max(min(time.Second, interval), time.Duration(forPerson)*time.Since(began))
		select {
		case <-time.After(rest):
		case <-m.Ctx.Done():
		}
		select {
		case <-m.surveys.poolChanged:
			reuse = forPerson
		case <-time.After(max(interval, restFor(volumesIn(pools))) - rest):
			reuse = unattended
		case <-m.Ctx.Done():
		}
	}
}

// reported has the pools reported again soon after a call that makes, grows or removes a volume.
func (m *Machine) reported(builtIn driver.Connected) driver.Connected {
	inner := builtIn.Driver
	builtIn.Driver = driver.Proxy(func(ctx context.Context, call *driver.Call) error {
		err := call.On(ctx, inner)
		if call.Name == driver.CreateName || call.Name == driver.ExpandName || call.Name == driver.DeleteName {
			select {
			case m.surveys.poolChanged <- struct{}{}:
			default:
			}
		}
		return err
	})
	return builtIn
}

func roughly(pools []api.Pool) (text string) {
	for _, p := range pools {
		text += fmt.Sprintln(p.Path, p.Reason, p.Volumes, p.Unreserved, p.Partial, p.Size, p.Promised, p.Trash, bytesize.Format(p.Free), bytesize.Format(p.Used))
	}
	return text
}
