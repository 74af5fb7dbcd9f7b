package apiserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/controller/plan"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// ForgetVolume drops the records of a volume whose node, pool or driver is gone for
// good, with its claim, and touches no data. The name is as for DestroyVolume,
// or that of a deleted workload whose own volumes wait for such a driver. It
// returns what it marked.
func (s *Service) ForgetVolume(ctx context.Context, namespace, name string) ([]api.Ref, error) {
	named, err := checkRef(api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: name})
	if err != nil {
		return nil, err
	}
	s.absence.Lock()
	defer s.absence.Unlock()
	changes, err := s.transact(ctx, false, func(t *txn) error {
		claim, volume, err := t.findVolume(named)
		refusal, _ := errors.AsType[*api.Error](err)
		switch {
		case refusal != nil && refusal.Code == api.CodeNotFound:
			return t.forgetInline(api.Ref{Kind: api.KindWorkload, Namespace: named.Namespace, Name: name}, err)
		case err != nil:
			return err
		default:
			return t.forget(claim, volume)
		}
	})
	return api.RefsOf(changes), err
}

func (t *txn) forget(claim stored[model.Claim], volume stored[model.Volume]) error {
	if err := checkUnprotected(claim, volume); err != nil {
		return err
	}
	if claim.exists() {
		if err := cmp.Or(t.checkUndeclared(claim.Key, claim.object.Meta), t.checkUnused(refOf(claim.Key), isLive)); err != nil {
			return err
		}
		claim.object.Deleted = cmp.Or(claim.object.Deleted, t.now)
		t.write(claim.Entry, encode(claim.object))
		t.report(refOf(claim.Key), api.Marked)
	}
	if !volume.exists() {
		return nil
	}
	if err := cmp.Or(t.checkOutOfReach(volume.object), t.checkUndeclared(volume.Key, volume.object.Meta)); err != nil {
		return err
	}
	volume.object.Deleted = cmp.Or(volume.object.Deleted, t.now)
	volume.object.Destroy, volume.object.Spec.Reclaim, volume.object.GuardUnfiled = false, api.Retain, false
	t.write(volume.Entry, encode(volume.object))
	t.report(refOf(volume.Key), api.Marked)
	return t.forgetUses(refOf(volume.Key), func(source model.Source) bool { return source.Name == volume.object.Name })
}

// checkOutOfReach refuses to forget a volume that its node or its driver still serves,
// since nothing in belay would lead to its data afterwards.
func (t *txn) checkOutOfReach(volume model.Volume) error {
	ref, namespace := volume.Ref(api.KindVolume), volume.Claim.Namespace
	instead := fmt.Sprintf("`%s` takes it off the list, and leaves its data", model.Command(namespace, "delete volume "+volume.Name))
	if volume.Spec.CSI != nil {
		instead = fmt.Sprintf("deleting its claim follows its reclaim policy, and `%s` deletes its data", model.VolumeCommand("destroy", volume.Name, namespace))
	}
	switch volume.Node {
	case "":
		return t.checkDriverGone(volume, instead)
	case t.config.Node:
		if t.poolIsGone(volume) {
			return nil
		}
		return refuse(api.CodeConflict, ref, "is on this node, so it is not gone; %s; if its pool is gone for good, run `belay volume accept` with the pool's path first", instead)
	}
	gone, err := t.nodeIsGone(volume.Node)
	if err != nil || gone {
		return err
	}
	return refuse(api.CodeConflict, ref,
		"is on node %s, which is neither fenced nor forgotten; if that node is off for good, run `belay node fence %[1]s` first; if only the pool is gone, run this command on that node", volume.Node)
}

// checkDriverGone also lets a volume be forgotten whose driver has yet to make or to
// destroy it, since that may never end.
func (t *txn) checkDriverGone(volume model.Volume, instead string) error {
	ref, name := volume.Ref(api.KindVolume), plan.SourceOf(&volume).Driver
	if volume.Destroy || volume.Provision != nil || !volume.Deleted.IsZero() {
		return nil
	}
	if t.connectedHere(name) {
		return refuse(api.CodeConflict, ref, "its driver %s is connected, so it is not gone; %s", name, instead)
	}
	entries, err := t.list(model.NodesPrefix)
	var elsewhere string
	for _, entry := range entries {
		at := model.Parse(entry.Key)
		if at.Kind != api.KindNode {
			continue
		}
		node, err := decode[model.Node](entry)
		_, had := node.object.Drivers[name]
		switch {
		case err != nil:
			return err
		case had && at.Node == t.config.Node:
			return nil
		case had && !node.object.Off() && !t.silent(at.Node):
			elsewhere = at.Node
		}
	}
	if elsewhere != "" {
		return refuse(api.CodeConflict, ref, "this node never had its driver %s, and cannot tell whether that is gone; run this on node %s", name, elsewhere)
	}
	return err
}

func (r reader) connectedHere(driver string) bool {
	return slices.ContainsFunc(r.config.Local.Drivers(), func(d api.Driver) bool { return d.Name == driver && d.Status.State == api.StateReady })
}

// ForceRelease lets the nodes unmount the CSI volumes that a workload is giving up, if
// their drivers fail to. The volumes stay listed, and one that is in use is still not
// released. It returns the workload, if that is being deleted.
func (s *Service) ForceRelease(ctx context.Context, namespace, name string) ([]api.Ref, error) {
	ref, err := checkRef(api.Ref{Kind: api.KindWorkload, Namespace: namespace, Name: name})
	if err != nil {
		return nil, err
	}
	changes, err := s.transact(ctx, false, func(t *txn) error { return t.forceRelease(ref) })
	return api.RefsOf(changes), err
}

func (t *txn) forceRelease(ref api.Ref) error {
	workload, err := load[api.Workload](t.reader, model.Key(ref))
	if err != nil {
		return err
	}
	if !workload.exists() {
		return notFound(ref)
	}
	entries, err := t.list(model.NodesPrefix)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Key != model.AssignmentKey(model.Parse(entry.Key).Node, ref) {
			continue
		}
		assignment, err := decode[model.Assignment](entry)
		if err != nil {
			return err
		}
		for i, use := range assignment.object.Uses {
			if _, builtIn := builtin.Lookup(use.Source.Driver); !builtIn && assignment.object.Releases(use) {
				assignment.object.Uses[i].Forgotten = true
				t.write(entry, encode(assignment.object))
			}
		}
	}
	if len(t.Put) == 0 {
		return refuse(api.CodeConflict, ref, "is giving up no CSI volume, so there is nothing to force; delete or move the workload first")
	}
	if !isLive(workload.object) {
		t.report(ref, api.Marked)
	}
	return t.need(model.ForgottenDrivers, ref)
}

func isLive(workload api.Workload) bool { return workload.Deleted.IsZero() }

// forgetInline returns notFound unless there is such a workload.
func (t *txn) forgetInline(ref api.Ref, notFound error) error {
	workload, err := load[api.Workload](t.reader, model.Key(ref))
	switch {
	case err != nil:
		return err
	case !workload.exists():
		return notFound
	case isLive(workload.object):
		return refuse(api.CodeConflict, ref, "still wants its volumes; delete it first")
	}
	assignment, err := load[model.Assignment](t.reader, model.AssignmentKey(workload.object.Spec.Node, ref))
	if err != nil {
		return err
	}
	t.report(ref, api.Marked)
	return t.forgetUses(ref, func(source model.Source) bool {
		return source.Inline() && slices.ContainsFunc(assignment.object.Uses, func(use model.Use) bool { return use.Source.ID() == source.ID() })
	})
}

// forgetUses lets the nodes unmount the chosen volumes, and the controller give
// up their detaches, without their drivers.
func (t *txn) forgetUses(about api.Ref, chosen func(model.Source) bool) error {
	entries, err := t.list(model.NodesPrefix)
	if err != nil {
		return err
	}
	marked := false
	for _, entry := range entries {
		switch model.Parse(entry.Key).Kind {
		case model.KindAssignment:
			assignment, err := decode[model.Assignment](entry)
			if err != nil {
				return err
			}
			for i, use := range assignment.object.Uses {
				if chosen(use.Source) {
					assignment.object.Uses[i].Forgotten = true
					t.write(entry, encode(assignment.object))
					marked = true
				}
			}
		case api.KindAttachment:
			attachment, err := decode[model.Attachment](entry)
			if err != nil {
				return err
			}
			if chosen(attachment.object.Source) {
				attachment.object.Forgotten = true
				t.write(entry, encode(attachment.object))
				marked = true
			}
		}
	}
	if !marked {
		return nil
	}
	return t.need(model.ForgottenDrivers, about)
}

// nodeIsGone reports whether a node is fenced, forgotten or unknown, and makes the commit rest on that.
func (t *txn) nodeIsGone(name string) (bool, error) {
	node, err := load[model.Node](t.reader, model.NodeKey(name))
	if err != nil {
		return false, err
	}
	t.relyOn(node.Entry)
	return !node.exists() || node.object.Off() || !node.object.Deleted.IsZero(), nil
}

// checkUndeclared refuses an object that a watched file declares, unless the
// file's node is gone, so that nobody can edit the file any more.
func (t *txn) checkUndeclared(key string, meta api.Meta) error {
	if meta.Manifest == "" || !meta.Deleted.IsZero() {
		return nil
	}
	gone, err := t.nodeIsGone(nodeOf(meta.Manifest))
	if err != nil || gone && t.config.Cluster != nil {
		return err
	}
	return notYours(refOf(key), meta.Manifest)
}
