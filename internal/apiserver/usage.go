package apiserver

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// Meter is a Local that can tell how full volumes are.
type Meter interface {
	// Measure gives one answer for each volume, in a bounded time.
	Measure(context.Context, []*model.Volume) []api.Usage
}

var errUsage = refuse(api.CodeInvalid, api.Ref{}, "usage is measured only for a list of claims or volumes, and not for a watch")

// measure fills in the usage of each claim or volume.
func (c Collection[T]) measure(v view, items []T) error {
	meter, ok := v.config.Local.(Meter)
	if !ok || c.kind != api.KindClaim && c.kind != api.KindVolume {
		return errUsage
	}
	var volumes []*model.Volume
	var answers []*api.Usage
	for i := range items {
		usage := &api.Usage{State: api.UsageNone, Reason: "it has no volume"}
		var volume model.Volume
		switch item := any(&items[i]).(type) {
		case *api.Volume:
			item.Status.Usage = usage
			volume = model.Volume{Meta: item.Meta, Spec: item.Spec, Node: item.Status.Node}
			if item.Status.State == api.StateWaiting {
				volume.Provision = new(model.Provision)
			}
		case *api.Claim:
			if item.Status.Usage = usage; item.Status.Volume == "" {
				continue
			}
			found, err := load[model.Volume](v, model.Key(api.Ref{Kind: api.KindVolume, Name: item.Status.Volume}))
			if err != nil {
				return err
			}
			volume = found.object
		}
		if volume.Name != "" {
			volumes, answers = append(volumes, &volume), append(answers, usage)
		}
	}
	for i, usage := range meter.Measure(v.ctx, volumes) {
		*answers[i] = usage
	}
	return nil
}
