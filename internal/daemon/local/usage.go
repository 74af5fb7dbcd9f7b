package local

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/meter"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/controller/plan"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/daemon/autogrow"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/flight"
)

// measurePatience bounds a listing's wait for its mounts, however many it has.
const measurePatience = time.Second

// meters has at most one question outstanding of each sort, for each mount or pool.
type meters struct {
	mounts      flight.Group[measured, api.Usage]
	glances     flight.Group[string, autogrow.Counts]
	health      flight.Group[string, api.Health]
	batches     flight.Group[string, meter.Usages]
	pools       flight.Group[pool.Pool, api.Pool]
	filesystems flight.Group[pool.Pool, api.Pool]
}

// measured tells a volume's mounts apart, so that one which hangs for ever does
// not speak for the next.
type measured struct {
	volume     string
	filesystem node.Filesystem
}

// located is a volume, and what this node has of it.
type located struct {
	node.Publication
	source  model.Source
	mounted bool
	// connected is nil while the driver is not.
	connected *driver.Connected
}

func (m *Machine) locate(source model.Source) located {
	at := []located{{source: source}}
	m.locateAll(at)
	return at[0]
}

func (m *Machine) locateAll(all []located) {
	m.Loop.Do(func() {
		for i := range all {
			at := &all[i]
			at.Publication, at.mounted = m.Node.Published(at.source.ID())
			at.connected = m.Connected[at.source.Driver]
		}
	})
}

// Measure implements apiserver.Meter.
func (m *Machine) Measure(ctx context.Context, volumes []*model.Volume) []api.Usage {
	return m.measure(ctx, volumes, forPerson)
}

func (m *Machine) measure(ctx context.Context, volumes []*model.Volume, reuse rest) []api.Usage {
	places := make([]located, len(volumes))
	for i, volume := range volumes {
		places[i].source = plan.SourceOf(volume)
	}
	m.locateAll(places)

	usages := make([]api.Usage, len(volumes))
	batches := map[string]*batch{}
	var others []int
	for i, volume := range volumes {
		switch at := places[i]; {
		case volume.Provision != nil:
			usages[i] = notMeasured("it has not been made yet")
		case volume.Node != "" && volume.Node != m.Identity.Node:
			usages[i] = notMeasured("it is on node " + volume.Node + "; ask there")
		case volume.InPool():
			_, id := builtin.SplitHandle(at.source.Handle)
			batches[id] = cmp.Or(batches[id], new(batch))
			batches[id].add(at.source, &usages[i])
		default:
			others = append(others, i)
		}
	}
	var all sync.WaitGroup
	for id, b := range batches {
		all.Go(func() { m.measureBatch(ctx, id, b, reuse) })
	}
	patient, cancel := context.WithTimeout(ctx, measurePatience)
	defer cancel()
	// A driver's controller is not asked about every idle volume of a listing.
	named := len(volumes) == 1
	flight.Each(len(others), func(n int) { usages[others[n]] = m.examine(patient, places[others[n]], named) })
	all.Wait()

	for i, at := range places {
		usage := &usages[i]
		if at.Trouble != "" && at.source.Driver == builtin.Disk {
			*usage = api.Usage{State: api.UsageUnknown, Reason: at.Trouble, Image: usage.Image, Device: usage.Device}
		}
		if at.source.Attributes[builtin.AttrLimited] == "true" && at.source.Driver == builtin.Dir && usage.State == api.UsageMeasured {
			usage.Available = new(max(0, volumes[i].Spec.Size-*usage.Used))
		}
		usage.Node = volumes[i].Node
		if at.mounted {
			usage.Node = m.Identity.Node
		}
	}
	return usages
}

func notMeasured(reason string) api.Usage { return api.Usage{State: api.UsageNone, Reason: reason} }

// examine measures a volume that is in no pool, and meanwhile asks its driver how it fares.
func (m *Machine) examine(ctx context.Context, at located, evenIfIdle bool) api.Usage {
	_, builtIn := builtin.Lookup(at.source.Driver)
	if builtIn || at.connected == nil || !at.mounted && !evenIfIdle || ctx.Err() != nil {
		return m.measureAt(ctx, at)
	}
	var health *api.Health
	var asking sync.WaitGroup
	asking.Go(func() {
		told, err := m.meters.health.Ask(ctx, at.source.ID(), measurePatience, func() (api.Health, error) {
			ctx, cancel := context.WithTimeout(m.Ctx, engine.CallDeadline)
			defer cancel()
			return driver.Health(ctx, at.connected.Driver, m.measureRequest(at))
		})
		if err == nil {
			health = &told
		}
	})
	usage := m.measureAt(ctx, at)
	asking.Wait()
	usage.Health = health
	return usage
}

// measureAt measures a volume through its mount.
func (m *Machine) measureAt(ctx context.Context, at located) api.Usage {
	unknown := func(reason string) api.Usage { return api.Usage{State: api.UsageUnknown, Reason: reason} }
	switch {
	case at.source.Block:
		return notMeasured("it is a raw block volume")
	case !at.mounted:
		return notMeasured("it is not mounted on this node")
	case ctx.Err() != nil:
		return unknown("there was no time left for it; ask for it by name")
	case at.Trouble != "":
		return unknown(at.Trouble)
	}
	usage, err := m.meters.mounts.Ask(ctx, measured{at.source.ID(), at.Filesystem}, measurePatience, func() (api.Usage, error) {
		return m.measureMount(at)
	})
	switch {
	case errors.Is(err, flight.ErrNoAnswer):
		return unknown("it does not answer; check its driver, server or device")
	case err != nil:
		return unknown(err.Error())
	default:
		return usage
	}
}

// measureMount prefers the driver's word, which knows of quotas. The kernel is
// asked first all the same: given a bare directory, a driver would measure the root.
func (m *Machine) measureMount(at located) (api.Usage, error) {
	usage, err := m.Helper.MeasureMount(m.Ctx, at.Expectation) // no deadline, or a stuck one would be sent again
	if err != nil || at.connected == nil {
		return usage, err
	}
	ctx, cancel := context.WithTimeout(m.Ctx, engine.CallDeadline)
	defer cancel()
	told, err := driver.Measure(ctx, at.connected.Driver, m.measureRequest(at))
	if err != nil && (driver.CodeOf(err) == driver.Unimplemented || usage.State == api.UsageMeasured) {
		return usage, nil
	}
	told.Device = usage.Device
	return told, err
}

func (m *Machine) measureRequest(at located) driver.MeasureRequest {
	request := driver.MeasureRequest{Handle: at.source.Handle}
	if at.mounted {
		request.TargetPath = at.Point.Mount(m.Path)
	}
	if at.Staged {
		request.StagingPath = layout.Point{Volume: at.Point.Volume}.Mount(m.Path)
	}
	return request
}
