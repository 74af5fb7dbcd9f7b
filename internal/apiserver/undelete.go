package apiserver

import (
	"cmp"
	"context"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/annotation"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// UndeleteVolume brings a volume back from the trash, with its claim, which is named as
// unless that is empty. It stores the two, and the controller then moves the data.
func (s *Service) UndeleteVolume(ctx context.Context, namespace, name, as string) ([]api.Change, error) {
	named, err := checkRef(api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: name})
	if err != nil {
		return nil, err
	}
	entry, err := s.reader(ctx).findTrash(named)
	if err != nil {
		return nil, err
	}
	named.Name = cmp.Or(as, entry.volume.Claim.Name)
	if named.Name == "" {
		return nil, refuse(api.CodeInvalid, entry.ref(), "had no claim; name one with --as")
	}
	if _, err := checkRef(named); err != nil {
		return nil, err
	}
	s.absence.Lock()
	defer s.absence.Unlock()
	return s.transact(ctx, false, func(t *txn) error { return t.undelete(entry, named) })
}

func (t *txn) undelete(entry trashed, to api.Ref) error {
	if err := t.need(model.Trash, to); err != nil {
		return err
	}
	oldClaim, err := load[model.Claim](t.reader, model.Key(to))
	if err != nil {
		return err
	}
	old, err := load[model.Volume](t.reader, model.Key(entry.volume.Ref(api.KindVolume)))
	if err != nil {
		return err
	}
	t.report(to, api.Undeleted)
	// A store that was restored may still list the volume, and so does one that is at work on it.
	listed := old.exists() && !entry.Replaced && entry.isDataOf(old.object)
	taken := listed && !old.object.Retained && old.object.Claim.Name != ""
	switch {
	case listed && !old.object.Deleted.IsZero():
		return refuse(api.CodeConflict, refOf(old.Key), "is still being destroyed; repeat the command once `belay get volumes` no longer lists it")
	case taken && old.object.Claim != to:
		return refuse(api.CodeConflict, refOf(old.Key), "still belongs to %s; undelete it under that name, or delete that claim first", old.object.Claim)
	case taken:
		t.relyOn(oldClaim.Entry)
		t.write(old.Entry, encode(entry.undeleted(old.object, entry.volume.Spec.CSI.Handle)))
		return nil
	}
	if err := t.checkNameFree(oldClaim, entry, listed); err != nil {
		return err
	}
	claim, volume, handle := entry.newClaim(to, t.now), entry.volume, entry.volume.Spec.CSI.Handle
	if entry.Replaced || old.exists() && !listed {
		volume.Name, volume.UID = model.VolumeName(entry.node, claim.Meta), claim.UID
		handle, old = builtin.Handle(volume.Name, entry.Pool), stored[model.Volume]{}
		old.Key = model.Key(volume.Ref(api.KindVolume))
	}
	claim.Volume, volume.Claim = volume.Name, to
	if claim.Spec.Volume != "" {
		claim.Spec.Volume = volume.Name
	}
	if volume.Spec.ReservedFor.Name != "" {
		volume.Spec.ReservedFor.Name = to.Name
	}
	t.write(oldClaim.Entry, encode(claim))
	t.write(old.Entry, encode(entry.undeleted(volume, handle)))
	return nil
}

func (e trashed) isDataOf(volume model.Volume) bool {
	if from := volume.Provision; from != nil {
		return from.Undelete != nil && from.Undelete.Entry == e.ID
	}
	return volume.InPool() && volume.Spec.CSI.Handle == e.volume.Spec.CSI.Handle && cmp.Or(volume.Node, e.node) == e.node
}

// checkNameFree refuses a claim's name that has other data, be it bound or retained.
func (t *txn) checkNameFree(claim stored[model.Claim], entry trashed, listed bool) error {
	ref := refOf(claim.Key)
	other := model.VolumeCommand("undelete", entry.volume.Name+" --as NEW-NAME", ref.Namespace)
	if claim.exists() {
		return refuse(api.CodeConflict, ref, "exists, with other data; bring this back under another name with `%s`", other)
	}
	volumes, err := loadAll[model.Volume](t.reader, model.Prefix(api.KindVolume, ""))
	for _, each := range volumes {
		if v := each.object; v.Claim == ref && !v.Destroy && (!listed || v.Name != entry.volume.Name) {
			return refuse(api.CodeConflict, ref, "has other data, retained in volume %s; bring this back under another name with `%s`", v.Name, other)
		}
	}
	return err
}

// newClaim returns the claim as it was, so that its manifest applies unchanged, or else one that fits.
func (e trashed) newClaim(ref api.Ref, now time.Time) model.Claim {
	spec := e.volume.Spec
	claim := model.Claim{Spec: api.ClaimSpec{Class: &spec.Class, Size: spec.Size, AccessModes: spec.AccessModes, Block: spec.Block}}
	if owner := e.volume.Annotations[annotation.Owner.Name]; owner != "" {
		claim.Annotations = map[string]string{annotation.Owner.Name: owner}
	}
	if e.claim != nil {
		claim = *e.claim
	}
	claim.Meta, claim.Node = api.Meta{Namespace: ref.Namespace, Name: ref.Name, UID: newUID(), Created: now}, e.node
	return claim
}

// undeleted returns a volume that waits to be taken from the trash under a handle. It is
// retained from now on, since the word that destroyed it has been taken back.
func (e trashed) undeleted(volume model.Volume, handle string) model.Volume {
	source := *e.volume.Spec.CSI
	volume.Provision = &model.Provision{Undelete: &model.Undeletion{Entry: e.ID, Handle: handle, Attributes: source.Attributes}}
	source.Handle = ""
	volume.Spec.CSI, volume.Spec.Reclaim, volume.Node, volume.Unrecorded = &source, api.Retain, e.node, false
	volume.Renamed = max(volume.Renamed, e.volume.Renamed) + 1 // it may come back under another name
	volume.Guard = volume.Guard.With(e.volume.Guard)
	volume.Guard.Undeleted = e.volume.Guard.Undeleted + 1
	return volume
}

func (s *Service) serveUndelete(x *exchange) error {
	changes, err := s.UndeleteVolume(x.r.Context(), x.query.Get("namespace"), x.query.Get("name"), x.query.Get("as"))
	return answer(x, listOf(changes), err)
}
