package apiserver

import (
	"cmp"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/scrub"
	"github.com/belay-storage/belay/internal/core/store"
)

// status is what the controller's note says of an entry, or else the derived state.
func (r reader) status(entry store.Entry, meta api.Meta, derived api.State) api.Status {
	note, _ := r.note(entry.Key)
	if note.State == "" || note.Revision < entry.Revision {
		note.State, note.Reason = derived, ""
		if !meta.Deleted.IsZero() {
			note.State = api.StateDeleting
		}
	}
	return note.Status
}

func (r reader) claim(found stored[model.Claim]) (api.Claim, error) {
	claim := api.Claim{Meta: found.object.Meta, Labels: found.object.Labels, Annotations: found.object.Annotations, Spec: found.object.Spec}
	derived := api.StateWaiting
	if claim.Spec.Class != nil {
		claim.Status.Class = *claim.Spec.Class
	}
	claim.Spec.Size = found.object.Size()
	var made *model.Volume
	if name := found.object.Volume; name != "" {
		volume, err := load[model.Volume](r, model.Key(api.Ref{Kind: api.KindVolume, Name: name}))
		if err != nil {
			return claim, err
		}
		claim.Status.Volume, claim.Status.Size = name, volume.object.Spec.Size
		claim.Status.Protected = volume.object.Guard.Protected
		claim.Status.Class = cmp.Or(volume.object.Spec.Class, claim.Status.Class)
		if volume.exists() && volume.object.Provision == nil {
			derived, made = api.StateBound, &volume.object
		}
	}
	claim.Status.Status = r.status(found.Entry, claim.Meta, derived)
	if made == nil {
		return claim, nil
	}
	err := r.addGrowth(&claim.Status, found, made)
	return claim, err
}

func (r reader) claims(q Query) ([]api.Claim, error) { return collect(r, api.KindClaim, q, r.claim) }

func (r reader) volumes(q Query) ([]api.Volume, error) {
	return collect(r, api.KindVolume, q, func(found stored[model.Volume]) (api.Volume, error) {
		volume := found.object
		derived := api.StateAvailable
		switch {
		case volume.Provision != nil:
			derived = api.StateWaiting
		case volume.Retained:
			derived = api.StateRetained
		case volume.Claim != api.Ref{}:
			derived = api.StateBound
		}
		scrub.MaskOptions(volume.Spec.MountOptions)
		if volume.Spec.CSI != nil {
			scrub.MaskSettings(volume.Spec.CSI.Attributes)
		}
		now := r.status(found.Entry, volume.Meta, derived)
		if volume.Claim.Name != "" && !volume.Retained {
			now.UsedBy = []api.Ref{volume.Claim}
		}
		return api.Volume{
			Meta: volume.Meta, Labels: volume.Labels, Annotations: volume.Annotations, Spec: volume.Spec,
			Status: api.VolumeStatus{Status: now, Claim: volume.Claim, Node: volume.Node, Protected: volume.Guard.Protected},
		}, nil
	})
}

func (r reader) classes(q Query) ([]api.Class, error) {
	// Whether dir is the default depends on all of the others.
	classes, err := collect(r, api.KindClass, Query{}, func(found stored[api.Class]) (api.Class, error) {
		class := found.object
		scrub.MaskOptions(class.Spec.MountOptions)
		scrub.MaskSettings(class.Spec.Parameters)
		class.Status = r.status(found.Entry, class.Meta, api.StateReady)
		return class, nil
	})
	for _, class := range builtin.Classes {
		class.Spec.Default = class.Name == api.ClassDir && !slices.ContainsFunc(classes, isDefault)
		class.Status = r.status(store.Entry{Key: model.Key(class.Ref(api.KindClass))}, class.Meta, api.StateReady)
		classes = append(classes, class)
	}
	return slices.DeleteFunc(classes, func(class api.Class) bool { return !q.matches(class.Ref(api.KindClass)) }), err
}

func isBuiltInClass(ref api.Ref) bool {
	return slices.ContainsFunc(builtin.Classes, func(class api.Class) bool { return class.Ref(api.KindClass) == ref })
}

func (r reader) drivers(q Query) ([]api.Driver, error) {
	// The node's key changes when a driver comes or goes.
	r.follow(model.NodeKey(r.config.Node))
	drivers, err := collect(r, api.KindDriver, q, func(found stored[api.Driver]) (api.Driver, error) {
		settings := found.object
		settings.Status.State = api.StateWaiting
		settings.Status.Reason = "no socket of this driver is in the root's drivers directory"
		return settings, nil
	})
	withSettings := len(drivers)
	for _, local := range r.config.Local.Drivers() {
		if i := slices.IndexFunc(drivers[:withSettings], func(d api.Driver) bool { return d.Name == local.Name }); i >= 0 {
			drivers[i].Status = local.Status
		} else if q.matches(local.Ref(api.KindDriver)) {
			drivers = append(drivers, local)
		}
	}
	return drivers, err
}

func (r reader) data(kind api.Kind, q Query) ([]api.Data, error) {
	return collect(r, kind, q, func(found stored[api.Data]) (api.Data, error) {
		data := found.object
		if kind == api.KindSecret {
			for key := range data.Values {
				data.Values[key] = nil
			}
		}
		// The store gives a reason with a secret that this node cannot open.
		if data.Status.Reason == "" || !data.Deleted.IsZero() {
			data.Status = r.status(found.Entry, data.Meta, api.StateReady)
		}
		return data, nil
	})
}

func (r reader) secrets(q Query) ([]api.Data, error)    { return r.data(api.KindSecret, q) }
func (r reader) configMaps(q Query) ([]api.Data, error) { return r.data(api.KindConfigMap, q) }

var phaseStates = map[model.Phase]api.State{model.Attached: api.StateReady, model.Detaching: api.StateDeleting}

func (r reader) attachments(q Query) ([]api.Attachment, error) {
	return collect(r, api.KindAttachment, q, func(found stored[model.Attachment]) (api.Attachment, error) {
		a := found.object
		return api.Attachment{
			Meta: api.Meta{Name: refOf(found.Key).Name},
			Node: a.Node, Volume: a.Source.Name, Driver: a.Source.Driver, Handle: a.Source.Handle, Held: a.Held,
			Status: r.status(found.Entry, api.Meta{}, cmp.Or(phaseStates[a.Phase], api.StateWaiting)),
		}, nil
	})
}
