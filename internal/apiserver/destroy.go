package apiserver

import (
	"cmp"
	"context"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// DestroyVolume marks a volume to be deleted with its data, and marks its
// claim. The name is that of the claim, of the claim that a retained volume
// last had, or of the volume. It returns what it marked. The data of a built-in
// volume goes to the trash.
func (s *Service) DestroyVolume(ctx context.Context, namespace, name string) ([]api.Ref, error) {
	named, err := checkRef(api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: name})
	if err != nil {
		return nil, err
	}
	return s.destroyNamed(ctx, named, false)
}

func (s *Service) destroyNamed(ctx context.Context, named api.Ref, skipTrash bool) ([]api.Ref, error) {
	s.absence.Lock()
	defer s.absence.Unlock()
	changes, err := s.transact(ctx, false, func(t *txn) error {
		claim, volume, err := t.findVolume(named)
		if err != nil {
			return err
		}
		return t.destroy(claim, volume, skipTrash)
	})
	return api.RefsOf(changes), err
}

// ReleaseVolume tears down mounts on this node that no source explains.
func (s *Service) ReleaseVolume(ctx context.Context, namespace, nameOrPath string) ([]api.Ref, error) {
	if nameOrPath == "" {
		return nil, refuse(api.CodeInvalid, api.Ref{}, "give the name or the path of what to release")
	}
	refs, err := s.config.Local.Release(ctx, cmp.Or(namespace, api.DefaultNamespace), nameOrPath)
	return refs, classify(ctx, err, api.CodeUnavailable, "release "+nameOrPath)
}

// findVolume resolves a name to one volume and its claim. Either may be absent;
// the claim has no key if its name now belongs with another volume.
func (t *txn) findVolume(named api.Ref) (claim stored[model.Claim], volume stored[model.Volume], err error) {
	claim, err = load[model.Claim](t.reader, model.Key(named))
	if err != nil {
		return claim, volume, err
	}
	volumes, err := loadAll[model.Volume](t.reader, model.Prefix(api.KindVolume, ""))
	if err != nil {
		return claim, volume, err
	}
	var meanings []api.Ref
	var foreign api.Ref
	claimIsOwnMeaning := claim.exists()
	for _, each := range volumes {
		owner := cmp.Or(each.object.Claim, each.object.Spec.ReservedFor)
		switch {
		case each.object.Claim != named && each.object.Name != named.Name:
		case owner.Name != "" && owner.Namespace != named.Namespace:
			foreign = owner
		default:
			volume, meanings = each, append(meanings, refOf(each.Key))
			claimIsOwnMeaning = claimIsOwnMeaning && each.object.Claim != named
		}
	}
	if claimIsOwnMeaning {
		meanings = append(meanings, named)
	}
	switch {
	case len(meanings) == 0 && foreign.Name != "":
		err = refuse(api.CodeConflict, api.Ref{Kind: api.KindVolume, Name: named.Name},
			"belongs to claim %s in namespace %s, not in %s; if you mean that one, repeat the command with -n %[2]s", foreign.Name, foreign.Namespace, named.Namespace)
	case len(meanings) == 0:
		err = refuse(api.CodeNotFound, api.Ref{}, "no claim or volume is named %s in namespace %s; `belay get volumes` lists them", named.Name, named.Namespace)
	case len(meanings) > 1:
		err = refuse(api.CodeConflict, api.Ref{}, "%s could mean %s; give a name that only one of them has", named.Name, model.Enumerate(meanings))
	case !volume.exists():
	case volume.object.Claim == api.Ref{}:
		claim = stored[model.Claim]{}
	default:
		claim, err = load[model.Claim](t.reader, model.Key(volume.object.Claim))
		if bound := claim.object.Volume; bound != "" && bound != volume.object.Name {
			claim = stored[model.Claim]{}
		}
	}
	return claim, volume, err
}

func (t *txn) destroy(claim stored[model.Claim], volume stored[model.Volume], skipTrash bool) error {
	if err := checkUnprotected(claim, volume); err != nil {
		return err
	}
	claimDone := !claim.exists() || !claim.object.Deleted.IsZero()
	volumeDone := !volume.exists() || volume.object.Destroy
	switch {
	case volume.exists() && volume.object.Spec.CSI == nil:
		return refuse(api.CodeConflict, refOf(volume.Key),
			"is a host path, a local path or an NFS export, whose data is not belay's to delete; `%s` forgets it",
			model.Command(volume.object.Claim.Namespace, "delete volume "+volume.object.Name))
	case t.poolIsGone(volume.object):
		return refuse(api.CodeConflict, refOf(volume.Key), "is in a pool that this root does not know; apply its class, or if the pool is gone for good, run `%s`",
			model.VolumeCommand("forget", volume.object.Name, volume.object.Claim.Namespace))
	case !volumeDone && volume.object.Manifest != "":
		return notYours(refOf(volume.Key), volume.object.Manifest)
	case !claimDone && claim.object.Manifest != "":
		return notYours(refOf(claim.Key), claim.object.Manifest)
	}
	if claim.Key != "" {
		t.relyOn(claim.Entry)
		if err := t.checkUnused(refOf(claim.Key), func(api.Workload) bool { return true }); err != nil && (!claimDone || !volumeDone) {
			return err
		}
	}
	if !claimDone {
		claim.object.Deleted = t.now
		t.write(claim.Entry, encode(claim.object))
	}
	if !volumeDone || volume.exists() && skipTrash && !volume.object.SkipTrash {
		volume.object.SkipTrash = skipTrash
		volume.object.Deleted, volume.object.Destroy = cmp.Or(volume.object.Deleted, t.now), true
		t.write(volume.Entry, encode(volume.object))
	}
	if claim.exists() {
		t.report(refOf(claim.Key), api.Marked)
	}
	if volume.exists() {
		t.report(refOf(volume.Key), api.Marked)
	}
	return nil
}

func (t *txn) checkUnused(claim api.Ref, counts func(api.Workload) bool) error {
	workloads, err := loadAll[api.Workload](t.reader, model.Prefix(api.KindWorkload, claim.Namespace))
	if err != nil {
		return err
	}
	var users []api.Ref
	for _, workload := range workloads {
		if counts(workload.object) && slices.ContainsFunc(workload.object.Spec.Volumes, func(v api.WorkloadVolume) bool { return v.Claim == claim.Name }) {
			users = append(users, refOf(workload.Key))
		}
	}
	if len(users) > 0 {
		return refuse(api.CodeConflict, claim, "is used by %s; delete what uses it first", model.Enumerate(users))
	}
	return nil
}
