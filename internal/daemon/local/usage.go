package local

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/controller/plan"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/linux/flight"
)

const (
	// measurePatience bounds a listing's wait, however many volumes it has.
	measurePatience = time.Second
	// walkBudget leaves the walks of dir volumes time to say how far they came.
	walkBudget = 700 * time.Millisecond
	// The lanes keep a long listing from crowding out the engine's calls. A
	// measurement that takes longer than its turn stops counting against them.
	measureLanes = 16
	measureTurn  = 50 * time.Millisecond
)

// measured tells a volume's mounts apart, so that one which hangs for ever does
// not speak for the next.
type measured struct {
	volume     string
	filesystem node.Filesystem
}

// Measure implements apiserver.Meter.
func (m *Machine) Measure(ctx context.Context, volumes []*model.Volume) []api.Usage {
	walksEnd := time.Now().Add(walkBudget)
	ctx, cancel := context.WithTimeout(ctx, measurePatience)
	defer cancel()
	usages := make([]api.Usage, len(volumes))
	lanes := make(chan struct{}, measureLanes)
	var all sync.WaitGroup
	for i, volume := range volumes {
		lanes <- struct{}{}
		leave := sync.OnceFunc(func() { <-lanes })
		turn := time.AfterFunc(measureTurn, leave)
		all.Go(func() {
			defer turn.Stop()
			defer leave()
			var err error
			usages[i], err = m.measure(ctx, volume, walksEnd)
			if err != nil {
				usages[i] = api.Usage{State: api.UsageUnknown, Reason: err.Error()}
			}
		})
	}
	all.Wait()
	return usages
}

func (m *Machine) measure(ctx context.Context, volume *model.Volume, walksEnd time.Time) (api.Usage, error) {
	none := func(reason string) (api.Usage, error) { return api.Usage{State: api.UsageNone, Reason: reason}, nil }
	source := plan.SourceOf(volume)
	var (
		at        node.Publication
		mounted   bool
		connected *driver.Connected
	)
	m.Loop.Do(func() {
		at, mounted = m.Node.Published(source.ID())
		connected = m.Connected[source.Driver]
	})
	switch {
	case volume.Provision != nil:
		return none("it has not been made yet")
	case volume.Node != "" && volume.Node != m.Identity.Node:
		return none("it is on node " + volume.Node + "; ask there")
	case source.Block:
		return none("it is a raw block volume")
	case source.Driver != builtin.Dir && !mounted:
		return none("it is not mounted on this node")
	case ctx.Err() != nil, source.Driver == builtin.Dir && time.Now().After(walksEnd):
		return api.Usage{}, errors.New("there was no time left for it; ask for it by name")
	case source.Driver == builtin.Dir:
		return m.await(ctx, measured{volume: source.ID()}, func() (api.Usage, error) {
			return m.Helper.MeasureDir(m.Ctx, source.Handle, time.Until(walksEnd))
		})
	case at.Trouble != "":
		return api.Usage{}, errors.New(at.Trouble)
	default:
		return m.await(ctx, measured{source.ID(), at.Filesystem}, func() (api.Usage, error) {
			return m.measureMount(source, at, connected)
		})
	}
}

func (m *Machine) await(ctx context.Context, key measured, work func() (api.Usage, error)) (api.Usage, error) {
	usage, err := m.measurements.Ask(ctx, key, measurePatience, work)
	if errors.Is(err, flight.ErrNoAnswer) {
		err = errors.New("it does not answer; check its driver, server or device")
	}
	return usage, err
}

// measureMount prefers the driver's word, which knows of quotas. The kernel is
// asked first all the same: given a bare directory, a driver would measure the root.
func (m *Machine) measureMount(source model.Source, at node.Publication, connected *driver.Connected) (api.Usage, error) {
	usage, err := m.Helper.MeasureMount(m.Ctx, at.Expectation) // no deadline, or a stuck one would be sent again
	if err != nil || connected == nil {
		return usage, err
	}
	request := driver.MeasureRequest{Handle: source.Handle, TargetPath: at.Point.Mount(m.Path)}
	if at.Staged {
		request.StagingPath = layout.Point{Volume: at.Point.Volume}.Mount(m.Path)
	}
	ctx, cancel := context.WithTimeout(m.Ctx, engine.CallDeadline)
	defer cancel()
	told, err := driver.Measure(ctx, connected.Driver, request)
	if err != nil && (driver.CodeOf(err) == driver.Unimplemented || usage.State == api.UsageMeasured) {
		return usage, nil
	}
	return told, err
}
