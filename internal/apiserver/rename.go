package apiserver

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/controller/plan"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

const (
	// listingPatience is how long a rename waits for the nodes to go through their records.
	listingPatience = 10 * time.Second
	// mostKeepers keeps a rename within the size of one commit.
	mostKeepers = 100
)

// RenameVolume gives an idle claim, or a retained volume's data, another claim name
// in its namespace. The old name is as for DestroyVolume.
func (s *Service) RenameVolume(ctx context.Context, namespace, name, newName string) ([]api.Change, error) {
	from, fromErr := checkRef(api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: name})
	to, toErr := checkRef(api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: newName})
	if err := cmp.Or(fromErr, toErr); err != nil {
		return nil, err
	}
	if !s.awaitListing(ctx, []string{s.config.Node}) {
		return nil, refuse(api.CodeConflict, to, "may have data that this node has not listed yet; `belay get nodes` says why")
	}
	var volume model.Volume
	var keepers []string
	s.absence.Lock()
	changes, err := s.transact(ctx, false, func(t *txn) (err error) {
		volume, err = t.rename(from, to)
		if err == nil {
			keepers, err = t.updateRecord(volume)
		}
		return err
	})
	s.absence.Unlock()
	if err == nil && (!s.awaitListing(ctx, keepers) || !s.awaitRecord(ctx, volume)) {
		changes[0].Notice = "a node has yet to put the new name in its record of the volume; until it has, a lost or restored store would bring back the old name"
	}
	return changes, err
}

// rename returns the volume as it is to be stored.
func (t *txn) rename(from, to api.Ref) (model.Volume, error) {
	claim, volume, err := t.findVolume(from)
	if err != nil {
		return model.Volume{}, err
	}
	if volume.object.Retained {
		claim = stored[model.Claim]{} // one that waits under the old name does not have this volume
	}
	if err := cmp.Or(t.checkRenamable(from, claim, volume), t.need(model.RenamedVolumes, from)); err != nil {
		return model.Volume{}, err
	}
	free, err := t.freeName(to)
	if err != nil {
		return model.Volume{}, err
	}
	if claim.exists() {
		claim.object.Name = to.Name
		t.write(claim.Entry, nil)
		t.write(free, encode(claim.object))
	}
	volume.object.Claim = to
	if model.Provisioned(volume.object.Name) {
		volume.object.Renamed++
		volume.object.GuardUnfiled = volume.object.Spec.CSI != nil
	}
	if volume.object.Spec.ReservedFor.Name != "" {
		volume.object.Spec.ReservedFor = to
	}
	t.write(volume.Entry, encode(volume.object))
	t.report(to, api.Renamed)
	return volume.object, nil
}

func (t *txn) checkRenamable(from api.Ref, claim stored[model.Claim], found stored[model.Volume]) error {
	volume := found.object
	switch {
	case !found.exists() || volume.Provision != nil:
		return refuse(api.CodeConflict, from, "has no volume yet; delete it, and make a claim of the new name")
	case !volume.Deleted.IsZero() || !claim.object.Deleted.IsZero():
		return refuse(api.CodeConflict, from, "is being deleted; apply it again to keep it, and then rename it")
	case !volume.Retained && !claim.exists():
		return refuse(api.CodeConflict, refOf(found.Key), "belongs to no claim, so it has no name to change; apply a claim with it as volumeName")
	case claim.object.Manifest != "":
		return refuse(api.CodeConflict, from, "is declared by %s, which would make it again, empty; take it out of that file, rename it, and put it back under the new name", claim.object.Manifest)
	case volume.Manifest != "" && volume.Spec.ReservedFor.Name != "":
		return notYours(refOf(found.Key), volume.Manifest)
	}
	use, err := t.useOf(volume)
	if err != nil || use == "" {
		return err
	}
	return refuse(api.CodeConflict, from, "cannot be renamed now, because %s", use)
}

// freeName returns the empty entry of a claim name that leads to no data.
func (t *txn) freeName(to api.Ref) (store.Entry, error) {
	claim, err := load[model.Claim](t.reader, model.Key(to))
	if err != nil {
		return claim.Entry, err
	}
	if claim.exists() {
		return claim.Entry, refuse(api.CodeConflict, to, "exists already; choose another name, or rename that one first")
	}
	t.relyOn(claim.Entry)
	cluster, clusterErr := load[model.Cluster](t.reader, model.ClusterKey)
	volumes, err := loadAll[model.Volume](t.reader, model.Prefix(api.KindVolume, ""))
	for _, each := range volumes {
		v := each.object
		unrecorded := v.Claim.Name == "" && v.Name == model.Format1VolumeName(cluster.object.Name, to)
		if v.Claim == to || v.Spec.ReservedFor == to || v.Name == to.Name || unrecorded {
			return claim.Entry, refuse(api.CodeConflict, to, "that name already leads to volume %s, which the rename would hide; choose another name, or rename or destroy that volume first", v.Name)
		}
	}
	return claim.Entry, errors.Join(clusterErr, err)
}

// updateRecord asks the nodes that may keep a provisioned volume's record to write it
// again, and returns their names. Any node with its driver may have made a CSI volume.
func (t *txn) updateRecord(volume model.Volume) ([]string, error) {
	if !model.Provisioned(volume.Name) {
		return nil, nil
	}
	entries, err := t.list(model.NodesPrefix)
	if err != nil {
		return nil, err
	}
	var keepers []string
	for _, entry := range entries {
		if model.Parse(entry.Key).Kind != api.KindNode || len(keepers) == mostKeepers {
			continue
		}
		found, err := decode[model.Node](entry)
		if err != nil {
			return nil, err
		}
		node := found.object
		_, hasDriver := node.Drivers[plan.SourceOf(&volume).Driver]
		if node.Name == volume.Node || volume.Node == "" && (hasDriver || node.Name == t.config.Node) {
			node.Unlisted++
			t.write(entry, encode(node))
			keepers = append(keepers, node.Name)
		}
	}
	return keepers, nil
}

// awaitListing reports whether the nodes compare their data and records with the store in good time.
func (s *Service) awaitListing(ctx context.Context, nodes []string) bool {
	ctx, cancel := context.WithTimeout(ctx, listingPatience)
	defer cancel()
	var refs []api.Ref
	for _, name := range nodes {
		refs = append(refs, api.Ref{Kind: api.KindNode, Name: name})
	}
	return s.wait(ctx, refs, nil, func(_ reader, ref api.Ref, found stored[api.Meta], _ bool) ([]api.Pending, error) {
		node, err := decode[model.Node](found.Entry)
		if err != nil || node.object.Unlisted == 0 {
			return nil, err
		}
		return []api.Pending{{Ref: ref}}, nil
	}) == nil
}

// awaitRecord reports whether a volume's record is written in good time. A node answers a
// listing even if it could not write there.
func (s *Service) awaitRecord(ctx context.Context, volume model.Volume) bool {
	ctx, cancel := context.WithTimeout(ctx, listingPatience)
	defer cancel()
	return s.wait(ctx, []api.Ref{volume.Ref(api.KindVolume)}, nil, func(r reader, ref api.Ref, found stored[api.Meta], _ bool) ([]api.Pending, error) {
		now, err := decode[model.Volume](found.Entry)
		if err != nil || !now.object.GuardUnfiled {
			return nil, err
		}
		if reason := r.status(found.Entry, found.object, "").Reason; reason != "" {
			return nil, errors.New(reason)
		}
		return []api.Pending{{Ref: ref}}, nil
	}) == nil
}

func (s *Service) serveRename(x *exchange) error {
	changes, err := s.RenameVolume(x.r.Context(), x.query.Get("namespace"), x.query.Get("name"), x.query.Get("to"))
	return answer(x, listOf(changes), err)
}
