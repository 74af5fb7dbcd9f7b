package apiserver

import (
	"context"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/fullness"
	"github.com/belay-storage/belay/internal/core/model"
)

// Meter is a Local that can tell how full volumes are.
type Meter interface {
	// Measure gives one answer for each volume, in a bounded time.
	Measure(context.Context, []*model.Volume) []api.Usage
	// Pools measures the node's pools, in a bounded time.
	Pools(context.Context) ([]api.Pool, error)
}

var errUsage = refuse(api.CodeInvalid, api.Ref{}, "usage is measured only for a list of claims or volumes, and not for a watch")

// measure fills in the usage of each claim or volume.
func (c Collection[T]) measure(r reader, items []T) error {
	meter, ok := r.config.Local.(Meter)
	if !ok || c.volume == nil {
		return errUsage
	}
	var volumes []*model.Volume
	var answers []shownVolume
	for i := range items {
		usage := &api.Usage{State: api.UsageNone, Reason: "it has no volume"}
		shown := c.volume(&items[i])
		*shown.usage = usage
		volume, err := shown.load(r)
		if err != nil {
			return err
		}
		if volume.Name != "" {
			volumes, answers = append(volumes, &volume), append(answers, shown)
		}
	}
	for i, usage := range meter.Measure(r.ctx, volumes) {
		**answers[i].usage = usage
		explainUsage(answers[i].status, usage)
	}
	return nil
}

// explainUsage adds to a status what the volume's size and use do not show.
func explainUsage(status *api.Status, usage api.Usage) {
	add := func(reason string) { status.Reason = strings.TrimPrefix(status.Reason+"; "+reason, "; ") }
	if health := usage.Health; health != nil && health.State != api.HealthNormal {
		add(strings.TrimSuffix("its driver reports it as "+string(health.State)+": "+health.Reason, ": "))
	}
	if f, _ := fullness.Of(usage); f.InodesMatter() {
		add("it has used " + f.String())
	}
}
