package apiserver

import (
	"cmp"
	"context"
	"maps"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/annotation"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/driver/trash"
)

// ProtectVolume keeps anything from destroying a volume's data. The name is as for DestroyVolume.
func (s *Service) ProtectVolume(ctx context.Context, namespace, name string) ([]api.Change, error) {
	return s.setProtection(ctx, namespace, name, true)
}

// UnprotectVolume undoes ProtectVolume, and takes the annotation off the claim.
func (s *Service) UnprotectVolume(ctx context.Context, namespace, name string) ([]api.Change, error) {
	return s.setProtection(ctx, namespace, name, false)
}

func (s *Service) setProtection(ctx context.Context, namespace, name string, protected bool) ([]api.Change, error) {
	named, err := checkRef(api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: name})
	if err != nil {
		return nil, err
	}
	return s.transact(ctx, false, func(t *txn) error {
		claim, volume, err := t.findVolume(named)
		if err != nil {
			return err
		}
		return cmp.Or(t.need(model.Protection, named), t.protect(claim, volume, protected))
	})
}

func (t *txn) protect(claim stored[model.Claim], volume stored[model.Volume], protected bool) error {
	if protected && volume.object.Destroy {
		return refuse(api.CodeConflict, refOf(volume.Key), "is being destroyed; if `belay get trash` lists it afterwards, undelete it, and protect it then")
	}
	if c := claim.object; !protected && c.FileProtects && c.Manifest != "" && c.Deleted.IsZero() {
		return refuse(api.CodeConflict, refOf(claim.Key), "is protected by the watched file %s; remove the annotation %s there, and repeat the command",
			c.Manifest, annotation.Protect.Name)
	}
	action := api.Unprotected
	if protected {
		action = api.Protected
	}
	if claim.exists() {
		annotations := map[string]string{}
		maps.Copy(annotations, claim.object.Annotations)
		delete(annotations, annotation.Protect.Name)
		if protected {
			annotations[annotation.Protect.Name] = "true"
		}
		claim.object.Annotations = annotations
		t.write(claim.Entry, encode(claim.object))
		t.report(refOf(claim.Key), action)
	}
	if volume.exists() {
		next := volume.object.WithProtection(protected)
		next.GuardUnfiled = next.GuardUnfiled && (protected || !t.poolIsGone(next)) // that pool's record would be awaited for ever
		t.write(volume.Entry, encode(next))
		t.report(refOf(volume.Key), action)
	}
	return nil
}

// noteFileProtects records whether the watched file that has just declared a claim asks for protection.
func (a *application) noteFileProtects(claim *model.Claim, declared map[string]string) error {
	asks, _ := annotation.Protect.Of(declared)
	if a.Manifest == "" || claim.Manifest != a.Manifest || claim.FileProtects == asks {
		return nil
	}
	old, err := load[model.Claim](a.reader, model.Key(claim.Ref(api.KindClaim)))
	if err == nil {
		claim.FileProtects = asks
		a.write(old.Entry, encode(claim))
		if last := &a.changes[len(a.changes)-1]; last.Action == api.Unchanged {
			last.Action = api.Configured
		}
	}
	return err
}

// checkUnprotected refuses early what the volume's record would refuse at the last moment.
func checkUnprotected(claim stored[model.Claim], volume stored[model.Volume]) error {
	v := volume.object
	if !volume.exists() || !v.Guard.Protected && (v.Destroy || !claim.object.AsksProtection()) {
		return nil
	}
	name := cmp.Or(claim.object.Name, v.Name)
	return refuse(api.CodeConflict, refOf(volume.Key), "is protected; if you mean to give up its data, run `%s` first", model.VolumeCommand("unprotect", name, v.Claim.Namespace))
}

// checkRemovable refuses to take a protected volume off the list, where its protection would be lost.
func checkRemovable(ref api.Ref, entry store.Entry) error {
	if ref.Kind != api.KindVolume {
		return nil
	}
	volume, err := decode[model.Volume](entry)
	return cmp.Or(err, checkUnprotected(stored[model.Claim]{}, volume))
}

// pendingGuard holds up the wait for a claim or a volume until its record has its protection.
func (r reader) pendingGuard(ref api.Ref, entry store.Entry) ([]api.Pending, error) {
	var claim stored[model.Claim]
	var volume stored[model.Volume]
	var err error
	switch ref.Kind {
	case api.KindVolume:
		volume, err = decode[model.Volume](entry)
	case api.KindClaim:
		claim, _ = decode[model.Claim](entry) // the caller has decoded it already
		if claim.object.AsksProtection() {
			volume, err = r.volumeOf(claim.object)
		}
	}
	v := volume.object
	if err != nil || !volume.exists() || v.Provision != nil || v.Destroy || !v.GuardUnfiled && (v.Guard.Protected || !claim.exists()) {
		return nil, err
	}
	return []api.Pending{{Ref: ref, Reason: cmp.Or(r.status(volume.Entry, v.Meta, "").Reason, "its record has yet to be written")}}, nil
}

// unlessEmptied ends a wait for a volume that the trash lost just as it was undeleted.
func unlessEmptied(pending []api.Pending, err error) ([]api.Pending, error) {
	for _, item := range pending {
		if strings.Contains(item.Reason, trash.Gone) {
			return nil, refuse(api.CodeConflict, item.Ref, "%s", item.Reason)
		}
	}
	return pending, err
}

// checkNotSpared ends a wait for a volume to go, if its record turned out to protect it.
func checkNotSpared(ref api.Ref, found stored[api.Meta]) error {
	if !found.object.Deleted.IsZero() {
		return nil
	}
	return checkRemovable(ref, found.Entry)
}
