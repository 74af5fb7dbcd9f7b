package apiserver

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// ForgetVolume drops the records of a volume whose node or driver is gone for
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
	if node := volume.object.Node; node != "" {
		gone, err := t.nodeIsGone(node)
		if err != nil {
			return err
		}
		if !gone {
			return refuse(api.CodeConflict, refOf(volume.Key),
				"is on node %s, which is neither fenced nor forgotten; if that node is off for good, run `belay node fence %[1]s` first", node)
		}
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
	if err := t.checkUndeclared(volume.Key, volume.object.Meta); err != nil {
		return err
	}
	volume.object.Deleted = cmp.Or(volume.object.Deleted, t.now)
	volume.object.Destroy, volume.object.Spec.Reclaim = false, api.Retain
	t.write(volume.Entry, encode(volume.object))
	t.report(refOf(volume.Key), api.Marked)
	return t.forgetUses(refOf(volume.Key), func(source model.Source) bool { return source.Name == volume.object.Name })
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
