package apiserver

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

func blame(ref api.Ref, refusal *api.Error) error {
	if refusal == nil {
		return nil
	}
	refusal.Ref = ref
	return refusal
}

func (a *application) driver(next api.Driver) error {
	driver := api.Driver{Meta: next.Meta, Spec: next.Spec}
	_, err := upsert(a, api.KindDriver, &driver, &driver.Meta, func() error {
		driver.Spec = next.Spec
		return nil
	})
	return err
}

func (a *application) classes(classes []api.Class) error {
	if err := each(classes, a.class); err != nil {
		return err
	}
	return a.checkOneDefault(classes)
}

func (a *application) class(next api.Class) error {
	ref := next.Ref(api.KindClass)
	if err := a.checkAnnotations(ref, next.Annotations); err != nil {
		return err
	}
	if err := unmask(a, ref, next.Spec, unmaskClass); err != nil {
		return err
	}
	class := api.Class{Meta: next.Meta, Labels: next.Labels, Annotations: next.Annotations, Spec: next.Spec}
	_, err := upsert(a, api.KindClass, &class, &class.Meta, func() error {
		class.Labels, class.Annotations = a.relabel(ref, class.Meta, metadata{class.Labels, class.Annotations}, metadata{next.Labels, next.Annotations})
		class.Spec.Default, class.Spec.HideNames = next.Spec.Default, next.Spec.HideNames
		class.Spec.NoExpansion = next.Spec.NoExpansion
		takeExpandSecrets(&class.Spec.Secrets, next.Spec.Secrets)
		return blame(ref, validate.ClassChange(class.Spec, next.Spec))
	})
	return err
}

func isDefault(class api.Class) bool { return class.Spec.Default }

// checkOneDefault lets one apply move the default from one class to another.
func (a *application) checkOneDefault(applied []api.Class) error {
	first := slices.IndexFunc(applied, isDefault)
	if first < 0 {
		return nil
	}
	classes, err := loadAll[api.Class](a.reader, model.Prefix(api.KindClass, ""))
	if err != nil {
		return err
	}
	others := slices.Clone(applied[first+1:])
	for _, class := range classes {
		a.relyOn(class.Entry)
		if !slices.ContainsFunc(applied, func(c api.Class) bool { return c.Name == class.object.Name }) {
			others = append(others, class.object)
		}
	}
	if second := slices.IndexFunc(others, isDefault); second >= 0 {
		return refuse(api.CodeConflict, applied[first].Ref(api.KindClass),
			"cannot be the default while class %s is; apply that one without its default annotation", others[second].Name)
	}
	return nil
}

func (a *application) secret(next api.Data) error    { return a.data(api.KindSecret, next) }
func (a *application) configMap(next api.Data) error { return a.data(api.KindConfigMap, next) }

func (a *application) data(kind api.Kind, next api.Data) error {
	next.Values = maps.Clone(next.Values)
	for key, value := range next.Values {
		if value == nil {
			next.Values[key] = []byte{} // JSON would tell the two apart
		}
	}
	data := api.Data{Meta: next.Meta, Values: next.Values, Immutable: next.Immutable}
	_, err := upsert(a, kind, &data, &data.Meta, func() error {
		refusal := validate.DataChange(data, next)
		data.Values, data.Immutable = next.Values, next.Immutable
		return blame(next.Ref(kind), refusal)
	})
	return err
}

func (a *application) volume(next api.Volume) error {
	ref := next.Ref(api.KindVolume)
	if err := a.checkAnnotations(ref, next.Annotations); err != nil {
		return err
	}
	if err := unmask(a, ref, next.Spec, unmaskVolume); err != nil {
		return err
	}
	volume := model.Volume{Meta: next.Meta, Labels: next.Labels, Annotations: next.Annotations, Spec: next.Spec}
	found, err := load[model.Volume](a.reader, model.Key(ref))
	switch {
	case err != nil:
		return err
	case !found.exists() && volume.InPool():
		a.report(ref, api.Missing)
		a.notice("only a claim makes a volume of a built-in class")
		return nil
	}
	var old api.VolumeSpec
	action, err := upsert(a, api.KindVolume, &volume, &volume.Meta, func() error {
		old = volume.Spec
		volume.Labels, volume.Annotations = a.relabel(ref, volume.Meta, metadata{volume.Labels, volume.Annotations}, metadata{next.Labels, next.Annotations})
		followGrowth(&volume, &next.Spec)
		return a.editVolume(&volume, next.Spec)
	})
	if err != nil || action != api.Configured || bytes.Equal(encode(old), encode(volume.Spec)) {
		return err
	}
	if !slices.Equal(old.MountOptions, volume.Spec.MountOptions) && volume.Claim.Name != "" && !volume.Retained {
		a.notice("a workload that has the volume keeps the old mount options until it releases it")
	}
	_, err = a.updateRecord(volume)
	return err
}

func (a *application) editVolume(volume *model.Volume, next api.VolumeSpec) error {
	ref := volume.Ref(api.KindVolume)
	if volume.Spec.ReservedFor.Name == "" && next.ReservedFor == volume.Claim {
		next.ReservedFor = api.Ref{}
	}
	if refusal := validate.VolumeChange(volume.Spec, next); refusal != nil {
		return blame(ref, refusal)
	}
	newModes := !sameModes(volume.Spec.AccessModes, next.AccessModes)
	if volume.Provision != nil && (newModes || !slices.Equal(volume.Spec.MountOptions, next.MountOptions)) {
		return refuse(api.CodeConflict, ref, "cannot change while it is being made; wait for that, or delete its claim")
	}
	volume.Spec.Reclaim, volume.Spec.MountOptions = next.Reclaim, next.MountOptions
	if !newModes {
		return nil
	}
	volume.Spec.AccessModes = next.AccessModes
	return a.checkModesSuitClaim(*volume)
}

func (a *application) claim(next api.Claim) error {
	ref := next.Ref(api.KindClaim)
	if err := a.checkAnnotations(ref, next.Annotations); err != nil {
		return err
	}
	claim := model.Claim{Meta: next.Meta, Labels: next.Labels, Annotations: next.Annotations, Spec: next.Spec, Node: a.config.Node}
	var grows bool
	_, err := upsert(a, api.KindClaim, &claim, &claim.Meta, func() error {
		claim.Labels, claim.Annotations = a.relabel(ref, claim.Meta, metadata{claim.Labels, claim.Annotations}, metadata{next.Labels, next.Annotations})
		if next.Spec.Class != nil && claim.Spec.Class == nil {
			given, err := a.classGiven(claim)
			if err != nil {
				return err
			}
			if *next.Spec.Class == given {
				next.Spec.Class = nil
			}
		}
		next.Spec.Class = cmp.Or(next.Spec.Class, claim.Spec.Class)
		if claim.Spec.Volume == "" && next.Spec.Volume == claim.Volume {
			next.Spec.Volume = ""
		}
		next.Spec.Size = cmp.Or(next.Spec.Size, claim.Spec.Size)
		if claim.Refused != nil && claim.Refused.Declared && a.Manifest == "" && claim.Manifest == "" {
			claim.Refused = nil // this request takes the place of the one that was taken back
		}
		var err error
		grows, err = a.declareSize(&claim, next.Spec.Size)
		if err != nil {
			return err
		}
		if !bytes.Equal(encode(claim.Spec), encode(next.Spec)) {
			switch restarted, err := a.restart(&claim); {
			case err != nil:
				return err
			case restarted:
				claim.Spec = next.Spec
			}
		}
		if refusal := validate.ClaimChange(claim.Spec, next.Spec); refusal != nil {
			return blame(ref, refusal)
		}
		return a.changeAccess(&claim, next.Spec.AccessModes)
	})
	if err == nil {
		err = a.noteFileProtects(&claim, next.Annotations)
	}
	if err != nil {
		return err
	}
	if grows {
		a.changes[len(a.changes)-1].GrowsTo = claim.Size()
	}
	if err := a.noticeUngrowable(claim); err != nil {
		return err
	}
	return a.retryClaim(ref)
}

// classGiven is the class that a claim which named none has, or is about to get.
func (r reader) classGiven(claim model.Claim) (string, error) {
	if claim.Volume != "" {
		volume, err := load[model.Volume](r, model.Key(api.Ref{Kind: api.KindVolume, Name: claim.Volume}))
		return volume.object.Spec.Class, err
	}
	classes, err := loadAll[api.Class](r, model.Prefix(api.KindClass, ""))
	for _, class := range classes {
		if isDefault(class.object) {
			return class.object.Name, err
		}
	}
	return api.ClassDir, err
}

func (a *application) workload(next api.Workload) error {
	ref := next.Ref(api.KindWorkload)
	if err := a.checkAnnotations(ref, next.Annotations); err != nil {
		return err
	}
	if err := unmask(a, ref, next.Spec, unmaskWorkload); err != nil {
		return err
	}
	workload := api.Workload{Meta: next.Meta, Labels: next.Labels, Annotations: next.Annotations, Spec: next.Spec}
	workload.Spec.Node = cmp.Or(next.Spec.Node, a.config.Node)
	var old api.Workload
	var edited bool
	action, err := upsert(a, api.KindWorkload, &workload, &workload.Meta, func() error {
		workload.Labels, workload.Annotations = a.relabel(ref, workload.Meta, metadata{workload.Labels, workload.Annotations}, metadata{next.Labels, next.Annotations})
		old = workload
		next.Spec.Node = cmp.Or(next.Spec.Node, old.Spec.Node)
		refusal := validate.WorkloadChange(workload.Spec, next.Spec)
		workload.Spec.Node = next.Spec.Node
		edited = editVolumes(&workload, next.Spec)
		if uid := a.UIDs[ref]; refusal != nil && uid != "" && uid != workload.UID {
			workload.Spec, workload.UID, edited, refusal = next.Spec, uid, true, nil
		}
		refusal = cmp.Or(refusal, validate.EmptyDirChange(old.Spec, next.Spec))
		if refusal != nil || !edited {
			return blame(ref, refusal)
		}
		return a.need(model.EditedWorkloads, ref)
	})
	if err == nil {
		a.sayLostScratch(old.Spec, workload.Spec)
	}
	was := old.Spec.Node
	switch node := workload.Spec.Node; {
	case err != nil:
	case node == was && node == a.config.Node:
		a.kept = append(a.kept, ref)
	case node != was && node != a.config.Node:
		err = a.checkNode(ref, node)
	}
	if err == nil && was != "" && was != workload.Spec.Node {
		err = a.checkMove(workload)
		a.notice(leftBehind(workload, was))
	}
	if err == nil && (action == api.Created || edited) {
		err = cmp.Or(a.checkSources(workload, old.Spec), a.checkHostPaths(workload))
	}
	if err != nil {
		return err
	}
	return a.retryWorkload(workload)
}

func (a *application) checkNode(workload api.Ref, name string) error {
	node, err := load[api.Meta](a.reader, model.NodeKey(name))
	if err != nil {
		return err
	}
	a.relyOn(node.Entry)
	if !node.exists() || !node.object.Deleted.IsZero() {
		refusal := refuse(api.CodeConflict, workload, "there is no node %s; `belay get nodes` lists them, and with none named it is this one, %s", name, a.config.Node)
		refusal.Field = "spec.nodeName"
		return refusal
	}
	return nil
}

// beingDestroyed only chooses the words of a refusal, so it passes over errors.
func (r reader) beingDestroyed(ref api.Ref, entry store.Entry) bool {
	if ref.Kind != api.KindClaim {
		return false
	}
	claim, _ := decode[model.Claim](entry)
	volume, _ := r.volumeOf(claim.object)
	return volume.object.Destroy
}

// checkSources keeps a deletion from being put off for ever by new users.
func (a *application) checkSources(workload api.Workload, old api.WorkloadSpec) error {
	for _, volume := range workload.Spec.Volumes {
		ref, ok := sourceOf(workload.Namespace, volume)
		was, _ := volumeNamed(old, volume.Name)
		if had, _ := sourceOf(workload.Namespace, was); !ok || had == ref {
			continue
		}
		source, err := load[api.Meta](a.reader, model.Key(ref))
		if err != nil {
			return err
		}
		a.relyOn(source.Entry)
		if takenBack := a.Put[source.Key] != nil; !source.object.Deleted.IsZero() && !takenBack {
			advice := "apply that again to keep it"
			if a.beingDestroyed(ref, source.Entry) {
				advice = "the destruction of its data cannot be taken back, so wait until it has gone (`belay get claims` says what it waits for)"
			}
			return refuse(api.CodeConflict, workload.Ref(api.KindWorkload), "volume %s: %s is being deleted; %s", volume.Name, ref, advice)
		}
	}
	return nil
}
