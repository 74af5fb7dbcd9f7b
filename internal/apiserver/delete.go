package apiserver

import (
	"cmp"
	"context"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// Delete marks all of the objects or none. The controller removes each once
// nothing uses it. A volume's reference may have the namespace that the caller works
// in, and a volume of another namespace's claim is then refused.
func (s *Service) Delete(ctx context.Context, refs ...api.Ref) ([]api.Change, error) {
	return s.DeleteAs(ctx, "", refs...)
}

// DeleteAs deletes on behalf of a watched file, written NODE:FILE. It refuses an
// object that this file does not declare.
func (s *Service) DeleteAs(ctx context.Context, manifest string, refs ...api.Ref) ([]api.Change, error) {
	return s.editEach(ctx, refs, func(t *txn, ref api.Ref, old stored[api.Meta]) (api.Action, error) {
		switch {
		case ref.Kind == api.KindAttachment:
			return t.abandon(ref, old.Entry)
		case isBuiltInClass(ref):
			return "", refuse(api.CodeInvalid, ref, "is built in, and cannot be deleted")
		case !old.exists():
			if _, mounted := t.unexplained(ref); mounted {
				return "", refuse(api.CodeConflict, ref,
					"has mounts that no source explains; apply it again and then delete it, or tear them down with `belay volume release %s`", ref.Name)
			}
			return api.Missing, nil
		case !old.object.Deleted.IsZero():
			return api.Marked, nil
		case manifest != "" && old.object.Manifest != manifest:
			return "", notYours(ref, old.object.Manifest)
		case manifest == "":
			if err := cmp.Or(t.checkUndeclared(old.Key, old.object), t.checkNamespace(ref, old.Entry, refs), checkRemovable(ref, old.Entry), t.checkNoData(ref, old.Entry)); err != nil {
				return "", err
			}
		}
		return api.Marked, t.editMeta(old, func(meta *api.Meta) { meta.Deleted = t.now })
	})
}

// checkNamespace refuses a volume whose claim is in a namespace that the request does
// not name, unless the request speaks for all namespaces.
func (t *txn) checkNamespace(ref api.Ref, entry store.Entry, asked []api.Ref) error {
	if ref.Kind != api.KindVolume {
		return nil
	}
	volume, err := decode[model.Volume](entry)
	owner := volume.object.Claim
	mayDelete := func(other api.Ref) bool { return other == ref || other.Namespace == owner.Namespace }
	if err != nil || owner.Name == "" || slices.ContainsFunc(asked, mayDelete) {
		return err
	}
	return refuse(api.CodeConflict, ref, "belongs to claim %s in namespace %s; if you mean that one, repeat the command with -n %[2]s", owner.Name, owner.Namespace)
}

// checkNoData refuses to take a built-in volume off the list while its data is in the pool.
func (t *txn) checkNoData(ref api.Ref, entry store.Entry) error {
	if ref.Kind != api.KindVolume || !model.Provisioned(ref.Name) {
		return nil
	}
	found, err := decode[model.Volume](entry)
	volume := found.object
	if err != nil || !volume.InPool() || volume.Provision != nil || volume.Spec.Reclaim == api.Delete && !volume.Retained {
		return err
	}
	return refuse(api.CodeConflict, ref, "stays listed for as long as its data is on node %s; `%s` deletes the data, and `%s` is for a node that is gone", volume.Node,
		model.VolumeCommand("destroy", ref.Name, volume.Claim.Namespace), model.VolumeCommand("forget", ref.Name, volume.Claim.Namespace))
}

// abandon gives up a detach that keeps failing, because the operator asks for that.
// The node has let go of the volume by then, so it cannot get a second writer.
func (t *txn) abandon(ref api.Ref, entry store.Entry) (api.Action, error) {
	found, err := decode[model.Attachment](entry)
	if err != nil || !found.exists() {
		return api.Missing, err
	}
	if a := found.object; a.Phase != model.Detaching || a.Held {
		return "", refuse(api.CodeConflict, ref, "is made and removed by belay alone; only one whose detach keeps failing can be given up")
	}
	t.write(entry, nil)
	t.config.Log.Warn("a detach is given up by hand, so the volume may still be attached", "object", ref.String())
	return api.Marked, nil
}

// Disown leaves objects that a watched file no longer declares to anyone's
// apply and delete. It passes over those that are not that file's.
func (s *Service) Disown(ctx context.Context, manifest string, refs ...api.Ref) ([]api.Change, error) {
	return s.editEach(ctx, refs, func(t *txn, _ api.Ref, old stored[api.Meta]) (api.Action, error) {
		switch {
		case !old.exists():
			return api.Missing, nil
		case manifest == "" || old.object.Manifest != manifest:
			return api.Unchanged, nil
		default:
			return api.Configured, t.editMeta(old, func(meta *api.Meta) { meta.Manifest = "" })
		}
	})
}

// DeclaredBy lists the objects that watched files declare, under each file's
// NODE:FILE. It reads every object.
func (s *Service) DeclaredBy(ctx context.Context) (map[string][]api.Ref, error) {
	files := map[string][]api.Ref{}
	for _, kind := range model.Declared {
		all, err := loadAll[api.Meta](s.reader(ctx), model.Prefix(kind, ""))
		if err != nil {
			return nil, err
		}
		for _, each := range all {
			if file := each.object.Manifest; file != "" {
				files[file] = append(files[file], each.object.Ref(kind))
			}
		}
	}
	return files, nil
}

func (s *Service) editEach(ctx context.Context, refs []api.Ref, edit func(*txn, api.Ref, stored[api.Meta]) (api.Action, error)) ([]api.Change, error) {
	refs, err := checkRefs(refs)
	if err != nil {
		return nil, err
	}
	return s.transact(ctx, false, func(t *txn) error {
		for _, ref := range refs {
			if !ref.Kind.Declared() && ref.Kind != api.KindAttachment {
				return refuse(api.CodeInvalid, ref, "is made and removed by belay alone")
			}
			old, err := load[api.Meta](t.reader, keyOf(ref))
			if err != nil {
				return err
			}
			action, err := edit(t, ref, old)
			if err != nil {
				return err
			}
			t.report(ref, action)
		}
		return nil
	})
}

func notYours(ref api.Ref, manifest string) error {
	if manifest == "" {
		return refuse(api.CodeConflict, ref, "was applied by hand, so a watched file may only declare it as it is; delete it first")
	}
	return refuse(api.CodeConflict, ref, "is declared by the watched file %s; change it or remove it there", manifest)
}
