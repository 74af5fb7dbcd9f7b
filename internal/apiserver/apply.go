package apiserver

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

// ApplyOptions changes what Apply does. Only DryRun can be set over HTTP.
type ApplyOptions struct {
	DryRun bool
	// Manifest is the watched file that declares the objects, as NODE:FILE.
	Manifest string
	// UIDs gives objects that do not exist yet their UIDs, which are otherwise random.
	// A workload that has one here may be edited, and takes that UID when it is.
	UIDs map[api.Ref]string
}

// application is one attempt at an apply.
type application struct {
	*txn
	ApplyOptions
	// kept is the workloads that were on this node already.
	kept []api.Ref
	// created is the workloads that it has added so far.
	created []api.Workload
}

// Apply stores all of the objects or none, and says what it did to each.
func (s *Service) Apply(ctx context.Context, given api.Objects, options ApplyOptions) ([]api.Change, error) {
	// Defaults are filled in on a copy, since the objects are the caller's.
	var objects api.Objects
	encoded, err := json.Marshal(given)
	if err == nil {
		err = json.Unmarshal(encoded, &objects)
	}
	if err == nil {
		err = validate.Objects(&objects)
	}
	if err != nil {
		return nil, classify(ctx, err, api.CodeInvalid, "the objects cannot be read")
	}
	lock := s.absence.RLocker()
	if slices.ContainsFunc(objects.Classes, isDefault) {
		lock = &s.absence
	}
	var last *application
	lock.Lock()
	changes, err := s.transact(ctx, options.DryRun, func(t *txn) error {
		last = &application{txn: t, ApplyOptions: options}
		return last.plan(objects)
	})
	lock.Unlock()
	if err != nil || options.DryRun {
		return changes, err
	}
	// Their notes may say ready of mounts that have since vanished.
	for _, workload := range last.kept {
		if err := s.config.Local.Check(ctx, workload); err != nil {
			return nil, classify(ctx, err, api.CodeUnavailable, "the objects are stored, but the mounts of "+workload.String()+" cannot be checked")
		}
	}
	return changes, nil
}

func (a *application) plan(objects api.Objects) error {
	for _, kind := range a.kinds() {
		if kind.apply == nil {
			continue
		}
		if err := kind.apply(a, objects); err != nil {
			return err
		}
	}
	return each(objects.Classes, a.addPool)
}

func each[T any](objects []T, apply func(T) error) error {
	for _, object := range objects {
		if err := apply(object); err != nil {
			return err
		}
	}
	return nil
}

// upsert plans the write of one object. Object and meta are the stored form of
// a new one. If there is an old one it takes their place, and update then makes
// the changes that are allowed, or refuses; so all that belay set is kept.
func upsert[T any](a *application, kind api.Kind, object *T, meta *api.Meta, update func() error) (api.Action, error) {
	ref := meta.Ref(kind)
	old, err := load[T](a.reader, model.Key(ref))
	if err != nil {
		return "", err
	}
	if !old.exists() {
		*meta = api.Meta{Namespace: ref.Namespace, Name: ref.Name, UID: cmp.Or(a.UIDs[ref], newUID()), Manifest: a.Manifest, Created: a.now}
		a.write(old.Entry, encode(object))
		a.report(ref, api.Created)
		return api.Created, nil
	}
	*object = old.object
	marked := !meta.Deleted.IsZero()
	if marked {
		if err := a.checkTakeBack(ref, old.Entry); err != nil {
			return "", err
		}
		meta.Deleted = time.Time{}
	}
	before := encode(object)
	err = update()
	identical := err == nil && bytes.Equal(before, encode(object))
	switch owner := meta.Manifest; {
	case owner == a.Manifest:
	case owner == "" && identical, owner != "" && nodeOf(owner) == nodeOf(a.Manifest):
		meta.Manifest, identical = a.Manifest, false
	case !identical:
		return "", notYours(ref, owner)
	}
	if err != nil {
		return "", err
	}
	action := api.Unchanged
	if !identical || marked {
		action = api.Configured
		a.write(old.Entry, encode(object))
	}
	a.report(ref, action)
	return action, nil
}

// checkTakeBack lets an apply take back a deletion, unless something that cannot
// be undone has begun: a workload's teardown, or the destruction of data.
func (a *application) checkTakeBack(ref api.Ref, entry store.Entry) error {
	var volume stored[model.Volume]
	var err error
	switch ref.Kind {
	case api.KindVolume:
		volume, err = decode[model.Volume](entry)
	case api.KindClaim:
		claim, _ := decode[model.Claim](entry) // the caller has decoded it already
		volume, err = a.volumeOf(claim.object)
	}
	if err != nil {
		return err
	}
	destroyed := volume.Key != "" && !volume.exists()
	if ref.Kind == api.KindWorkload || volume.object.Destroy || destroyed {
		return refuse(api.CodeConflict, ref, "is being deleted; apply it once it has gone (`belay describe %s %s` says what it waits for)", ref.Kind, ref.Name)
	}
	if volume.exists() {
		a.relyOn(volume.Entry)
	}
	// A volume that was being forgotten with its claim stays with it too.
	if ref.Kind == api.KindClaim && model.Provisioned(volume.object.Name) && !volume.object.Deleted.IsZero() && a.Put[volume.Key] == nil {
		volume.object.Deleted = time.Time{}
		a.write(volume.Entry, encode(volume.object))
	}
	if ref.Kind == api.KindClaim && volume.object.Spec.Reclaim == api.Delete {
		return a.noteTakeBack(volume.Entry)
	}
	return nil
}

// noteTakeBack has a volume's record show that it is newer than any copy of the store in
// which the claim is deleted, so that restoring such a copy destroys nothing.
func (a *application) noteTakeBack(entry store.Entry) error {
	if planned := a.Put[entry.Key]; planned != nil {
		entry.Value = planned
	}
	volume, err := decode[model.Volume](entry)
	if err != nil {
		return err
	}
	cluster, err := load[model.Cluster](a.reader, model.ClusterKey)
	if next := volume.object; err == nil && cluster.object.Allows(model.TakenBack) && next.Spec.CSI != nil && next.Provision == nil {
		next.Guard.Undeleted++
		next.GuardUnfiled = true
		a.write(entry, encode(next))
	}
	return err
}

func nodeOf(manifest string) string {
	node, _, _ := strings.Cut(manifest, ":")
	return node
}

// newUID has the form of a Kubernetes UID, which drivers may be given.
func newUID() string {
	var b [16]byte
	rand.Read(b[:])
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
