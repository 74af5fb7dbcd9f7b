package apiserver

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/driver/disk"
)

// Disks is a Local that has disk volumes.
type Disks interface {
	// DiskConditions answers in a bounded time, by handle.
	DiskConditions(ctx context.Context, handles ...string) (map[string]disk.Condition, error)
	// CheckDisk keeps the volume from being mounted meanwhile.
	CheckDisk(context.Context, disk.CheckRequest) (api.Check, error)
	// Refresh brings the notes on workloads up to date with the pool, if no audit does.
	Refresh(context.Context)
}

func isDisk(spec api.VolumeSpec) bool { return spec.CSI != nil && spec.CSI.Driver == builtin.Disk }

// addConditions says of each claim or volume what this node's pool shows of it.
func (c Collection[T]) addConditions(r reader, items []T) error {
	disks, ok := r.config.Local.(Disks)
	if !ok || c.volume == nil {
		return nil
	}
	if err := c.addTroubles(r, items); err != nil {
		return err
	}
	var handles []string
	var fields []shownVolume
	for i := range items {
		shown := c.volume(&items[i])
		if shown.isDir {
			continue
		}
		volume, err := shown.load(r)
		if err != nil {
			return err
		}
		if isDisk(volume.Spec) && volume.Spec.CSI.Handle != "" && cmp.Or(volume.Node, r.config.Node) == r.config.Node {
			handles, fields = append(handles, volume.Spec.CSI.Handle), append(fields, shown)
		}
	}
	if len(handles) == 0 {
		return nil
	}
	conditions, err := disks.DiskConditions(r.ctx, handles...)
	for i, to := range fields {
		to.show(conditions[handles[i]], err)
	}
	return nil
}

func (f shownVolume) show(condition disk.Condition, unknown error) {
	*f.thin, *f.lostWrites = condition.Thin, condition.LostWrites
	reasons := []string{f.status.Reason}
	for _, trouble := range condition.Troubles {
		reasons = append(reasons, trouble.String())
	}
	if unknown != nil {
		reasons = append(reasons, "its condition is not known: "+unknown.Error())
	}
	f.status.Reason = strings.Join(slices.DeleteFunc(reasons, func(reason string) bool { return reason == "" }), "; ")
	if f.status.Reason == "" && condition.Thin {
		f.status.Reason = "thin: its size is not reserved in its pool"
	}
}

// CheckVolume checks the filesystem of a disk volume on this node that is not in
// use. The name is that of its claim, of the claim that it last had, or its own.
func (s *Service) CheckVolume(ctx context.Context, namespace, name string, repair bool) (api.Check, error) {
	named, err := checkRef(api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: name})
	if err != nil {
		return api.Check{}, err
	}
	volume, err := s.reader(ctx).findChecked(named)
	if err != nil {
		return api.Check{}, err
	}
	ref := volume.Ref(api.KindVolume)
	disks, ok := s.config.Local.(Disks)
	switch {
	case !ok || !isDisk(volume.Spec):
		return api.Check{}, refuse(api.CodeInvalid, ref, "is not a disk volume, so it has no filesystem that is belay's to check; check the one that holds it")
	case volume.Provision != nil:
		return api.Check{}, refuse(api.CodeConflict, ref, "has not been made yet; `belay get volumes` says why")
	case cmp.Or(volume.Node, s.config.Node) != s.config.Node:
		return api.Check{}, refuse(api.CodeConflict, ref, "is on node %s; run this there", volume.Node)
	}
	result, err := disks.CheckDisk(ctx, disk.CheckRequest{Handle: volume.Spec.CSI.Handle, FSType: volume.Spec.FSType, Repair: repair})
	result.Volume = volume.Name
	return result, classify(ctx, err, api.CodeConflict, "check "+name)
}

// findChecked also knows a disk volume by its handle, which is all that its
// driver can name in a message.
func (r reader) findChecked(named api.Ref) (model.Volume, error) {
	volumes, err := loadAll[model.Volume](r, model.Prefix(api.KindVolume, ""))
	if err != nil {
		return model.Volume{}, err
	}
	for _, means := range []func(model.Volume) bool{
		func(volume model.Volume) bool { return volume.Claim == named && !volume.Retained },
		func(volume model.Volume) bool { return volume.Claim == named },
		func(volume model.Volume) bool { return volume.Name == named.Name },
		func(volume model.Volume) bool { return isDisk(volume.Spec) && volume.Spec.CSI.Handle == named.Name },
	} {
		var found model.Volume
		var meanings []api.Ref
		for _, each := range volumes {
			if means(each.object) {
				found, meanings = each.object, append(meanings, refOf(each.Key))
			}
		}
		if len(meanings) == 1 {
			return found, nil
		}
		if len(meanings) > 1 {
			return found, refuse(api.CodeConflict, api.Ref{}, "%s could mean %s; give one of those names", named.Name, model.Enumerate(meanings))
		}
	}
	return model.Volume{}, refuse(api.CodeNotFound, api.Ref{},
		"no volume is named %s, or belongs to a claim of that name in namespace %s; `belay get volumes` lists them", named.Name, named.Namespace)
}

func (s *Service) serveCheck(x *exchange) error {
	repair, err := x.flag("repair")
	if err != nil {
		return err
	}
	result, err := s.CheckVolume(x.r.Context(), x.query.Get("namespace"), x.query.Get("name"), repair)
	return answer(x, result, err)
}
