package apiserver_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

func TestApplySetsWhatIsBelaysAndWritesOnlyChanges(t *testing.T) {
	r := newRig(t)
	objects := userOfDB("web")
	objects.Claims = claimDB(api.ClaimSpec{}).Claims
	objects.Workloads[0].Meta = api.Meta{Name: "web", UID: "mine", Manifest: "here:x", Deleted: time.Now()}
	objects.Workloads[0].Status.State = api.StateReady
	r.actions(api.Created, api.Created)(r.Apply(t.Context(), objects, client.ApplyOptions{DryRun: true}))
	equal(t, r.revision(), 0)

	r.apply(objects, api.Created, api.Created)
	r.apply(objects, api.Unchanged, api.Unchanged)
	equal(t, r.revision(), 1)
	equal(t, r.store.lists.Load(), 0)
	equal(t, read[model.Claim](r, db).Node, node)
	w := read[api.Workload](r, web)
	if len(w.UID) != 36 || w.Created.IsZero() || !w.Deleted.IsZero() || w.Manifest != "" || w.Status.State != "" || w.Spec.Node != node {
		t.Errorf("stored %+v", w)
	}
}

func TestRefusedApplyStoresNoneOfItsObjects(t *testing.T) {
	r := newRig(t)
	r.apply(userOfDB("web"))
	r.apply(claimDB(api.ClaimSpec{}))
	r.mark(db)
	elsewhere := workloadWith("other", api.WorkloadVolume{EmptyDir: &api.EmptyDir{}})
	elsewhere.Workloads[0].Spec.Node = "nowhere"
	regrouped := userOfDB("web")
	regrouped.Workloads[0].Spec.FSGroup = new(int64(7))
	for words, test := range map[string]struct {
		objects api.Objects
		code    api.Code
	}{
		"not a valid name":                   {userOfDB("../web"), api.CodeInvalid},
		"workload web: spec.securityContext": {regrouped, api.CodeInvalid},
		"data: claim db is being deleted":    {userOfDB("new"), api.CodeConflict},
		"no node nowhere":                    {elsewhere, api.CodeConflict},
		"built-in":                           {api.Objects{Classes: []api.Class{{Meta: api.Meta{Name: "dir"}}}}, api.CodeInvalid},
	} {
		test.objects.Secrets = secretWith("x").Secrets
		r.applyRefused(test.objects, test.code, words)
	}
	r.apply(userOfDB("web"), api.Unchanged)
}

func TestClaimMarkedDuringApplyGetsNoNewUser(t *testing.T) {
	r := newRig(t)
	r.apply(claimDB(api.ClaimSpec{}))
	r.store.beforeCommit.Store(new(func() error { return errOf(r.service.Delete(t.Context(), db)) }))
	r.refused(errOf(r.Apply(t.Context(), userOfDB("web"), client.ApplyOptions{})), api.CodeConflict, "being deleted")
	r.refused(errOf(r.Workloads().List(t.Context(), client.Query{Name: "web"})), api.CodeNotFound, "web")
}

func TestFailedCommitSaysWhetherItMayHaveLanded(t *testing.T) {
	r := newRig(t)
	for words, cause := range map[string]error{"nothing was changed": store.ErrRefused, "may or may not": errors.New("lost")} {
		r.store.beforeCommit.Store(new(func() error { return cause }))
		r.applyRefused(secretWith("x"), api.CodeUnavailable, words)
	}
}

func TestWorkloadAppliedWithoutANodeStaysWhereItIs(t *testing.T) {
	r := newRig(t)
	write(r, model.NodeKey("there"), model.Node{})
	r.apply(userOfDB("web"))
	uid := read[api.Meta](r, web).UID
	moved := userOfDB("web")
	moved.Workloads[0].Spec.Node = "there"
	r.apply(moved, api.Configured)
	r.apply(userOfDB("web"), api.Unchanged)
	equal(t, read[api.Workload](r, web).Spec.Node, "there")
	equal(t, read[api.Meta](r, web).UID, uid)
	r.refused(errOf(r.Path(t.Context(), web, "data")), api.CodeNotReady, "on node there")
}

func TestClaimMayNameWhatItWasGiven(t *testing.T) {
	r := newRig(t)
	r.apply(claimDB(api.ClaimSpec{}))
	r.apply(claimDB(api.ClaimSpec{Class: new("dir")}), api.Unchanged)
	r.bind(db, "v")
	r.apply(claimDB(api.ClaimSpec{Class: new("dir"), Volume: "v"}), api.Unchanged)
	r.applyRefused(claimDB(api.ClaimSpec{Class: new("disk")}), api.CodeInvalid, "storageClassName")
	r.applyRefused(claimDB(api.ClaimSpec{Volume: "w"}), api.CodeInvalid, "volumeName")
	r.remove(db)
	r.apply(claimDB(api.ClaimSpec{Class: new("disk")}))
	r.apply(claimDB(api.ClaimSpec{}), api.Unchanged)
}

func TestChangeAndDeletionKeepTheControllersFields(t *testing.T) {
	r := newRig(t)
	volume := api.Volume{Meta: api.Meta{Name: "v"}, Spec: api.VolumeSpec{CSI: &api.CSI{Driver: "x.example", Handle: "h"}}}
	r.apply(api.Objects{Volumes: []api.Volume{volume}})
	want := read[model.Volume](r, volumeRef("v"))
	want.Claim, want.Node = db, node
	write(r, model.Key(volumeRef("v")), want)
	volume.Spec.Reclaim, want.Spec.Reclaim = api.Delete, api.Delete
	r.apply(api.Objects{Volumes: []api.Volume{volume}}, api.Configured)
	r.mark(volumeRef("v"))
	got := read[model.Volume](r, volumeRef("v"))
	equal(t, got.Deleted.IsZero(), false)
	got.Deleted = time.Time{}
	equal(t, got, want)
}

func class(name string, isDefault bool) api.Class {
	return api.Class{Meta: api.Meta{Name: name}, Spec: api.ClassSpec{Driver: "x.example", Default: isDefault}}
}

func TestOnlyOneClassIsTheDefault(t *testing.T) {
	r := newRig(t)
	r.applyRefused(api.Objects{Classes: []api.Class{class("a", true), class("b", true)}}, api.CodeConflict, "class b")
	r.apply(api.Objects{Classes: []api.Class{class("a", true)}})
	r.applyRefused(api.Objects{Classes: []api.Class{class("b", true)}}, api.CodeConflict, "while class a is")
	r.apply(api.Objects{Classes: []api.Class{class("b", true), class("a", false)}}, api.Created, api.Configured)
}

func TestApplyingAgainNoticesVanishedMounts(t *testing.T) {
	r := newRig(t)
	r.local.check = func(workload api.Ref) error {
		r.nodeSays(workload, at(api.StepPublish, "the mount is gone"))
		return nil
	}
	r.apply(userOfDB("web"))
	r.nodeSays(web, at(api.StepReady, ""))
	r.apply(userOfDB("web"), api.Unchanged)
	equal(t, one(r, r.Workloads(), "web").Status.State, api.StateWaiting)
}

func TestWatchedFileOwnsWhatItDeclares(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	from := func(file, value string) ([]api.Change, error) {
		return r.service.Apply(ctx, secretWith(value), apiserver.ApplyOptions{Manifest: file})
	}
	r.apply(secretWith("1"))
	r.inert(api.CodeConflict, "by hand", func() error { return errOf(from("here:a", "2")) })
	r.actions(api.Configured)(from("here:a", "1"))
	r.apply(secretWith("1"), api.Unchanged)
	r.applyRefused(secretWith("2"), api.CodeConflict, "here:a")
	r.inert(api.CodeConflict, "here:a", func() error { return errOf(r.Delete(ctx, secret)) })
	r.inert(api.CodeConflict, "here:a", func() error { return errOf(from("there:a", "2")) })
	r.actions(api.Configured)(from("here:b", "2"))
	files, err := r.service.DeclaredBy(ctx)
	r.must(err)
	equal(t, files, map[string][]api.Ref{"here:b": {secret}})
	r.inert(api.CodeConflict, "here:b", func() error { return errOf(r.service.DeleteAs(ctx, "here:a", secret)) })
	r.actions(api.Unchanged)(r.service.Disown(ctx, "here:a", secret))
	r.actions(api.Configured)(r.service.Disown(ctx, "here:b", secret))
	r.apply(secretWith("3"), api.Configured)

	r.actions(api.Created)(r.service.Apply(ctx, userOfDB("web"), apiserver.ApplyOptions{Manifest: "here:a", UIDs: map[api.Ref]string{web: "fixed"}}))
	r.actions(api.Marked)(r.service.DeleteAs(ctx, "here:a", web))
	equal(t, read[api.Meta](r, web).UID, "fixed")
}

func TestDeleteMarksAllOrNone(t *testing.T) {
	r := newRig(t)
	r.apply(claimDB(api.ClaimSpec{}))
	r.nodeFinds(web)
	for _, test := range []struct {
		ref   api.Ref
		code  api.Code
		words string
	}{
		{web, api.CodeConflict, "belay volume release web"},
		{api.Ref{Kind: api.KindClass, Name: "disk"}, api.CodeInvalid, "built in"},
		{api.Ref{Kind: api.KindNode, Name: node}, api.CodeInvalid, "belay alone"},
		{named(api.KindClaim, "a/b"), api.CodeInvalid, "not a valid name"},
	} {
		r.inert(test.code, test.words, func() error { return errOf(r.Delete(t.Context(), db, test.ref)) })
	}
	for range 2 {
		r.actions(api.Marked, api.Missing)(r.Delete(t.Context(), api.Ref{Kind: api.KindClaim, Name: "db"}, secret))
		equal(t, r.revision(), 2)
	}
}

func (r *rig) destroyRefused(name string, code api.Code, words string) {
	r.Helper()
	r.inert(code, words, func() error { return errOf(r.DestroyVolume(r.Context(), "", name)) })
}

func (r *rig) destroy(name string, want ...api.Ref) {
	r.Helper()
	refs, err := r.DestroyVolume(r.Context(), "", name)
	r.must(err)
	equal(r, refs, want)
	for _, ref := range refs {
		stored := read[model.Volume](r, ref)
		equal(r, [2]bool{stored.Deleted.IsZero(), stored.Destroy}, [2]bool{false, ref.Kind == api.KindVolume})
	}
}

func TestDestroyIsRefusedWhileAnythingNeedsTheData(t *testing.T) {
	r := newRig(t)
	r.destroyRefused("db", api.CodeNotFound, "db")
	r.actions()(r.service.Apply(t.Context(), claimDB(api.ClaimSpec{}), apiserver.ApplyOptions{Manifest: "here:a"}))
	r.bind(db, "v")
	r.destroyRefused("db", api.CodeConflict, "here:a")
	r.actions()(r.service.Disown(t.Context(), "here:a", db))
	r.apply(userOfDB("web"))
	r.destroyRefused("db", api.CodeConflict, "workload web")
	r.destroyRefused("v", api.CodeConflict, "workload web")
	r.remove(web)
	r.destroy("db", db, volumeRef("v"))
	r.destroy("v", db, volumeRef("v"))

	write(r, model.Key(volumeRef("home")), model.Volume{Meta: api.Meta{Name: "home"}, Spec: api.VolumeSpec{Local: "/home"}})
	r.destroyRefused("home", api.CodeConflict, "not belay's to delete")
}

func TestDestroyNeverGuessesBetweenVolumes(t *testing.T) {
	r := newRig(t)
	old := provisioned("old", db)
	old.Retained = true
	write(r, model.Key(volumeRef("old")), old)
	r.destroy("db", volumeRef("old"))

	write(r, model.Key(volumeRef("old")), old)
	r.apply(claimDB(api.ClaimSpec{}))
	r.bind(db, "new")
	r.destroyRefused("db", api.CodeConflict, "volume new, volume old")
	r.destroy("old", volumeRef("old"))
	equal(t, read[api.Meta](r, db).Deleted.IsZero(), true)

	r = newRig(t)
	r.apply(claimDB(api.ClaimSpec{}))
	write(r, model.Key(volumeRef("db")), provisioned("db", api.Ref{}))
	r.destroyRefused("db", api.CodeConflict, "volume db, claim db")
	r.remove(volumeRef("db"))
	r.destroy("db", db)
}

func TestDestroyAndANewUserNeverBothSucceed(t *testing.T) {
	r := newRig(t)
	for i := range 100 {
		r.remove(db)
		r.remove(web)
		r.apply(claimDB(api.ClaimSpec{}))
		// The pause widens the window between a request's reads and its commit.
		r.store.beforeCommit.Store(new(func() error { time.Sleep(time.Millisecond); return nil }))
		destroyed := make(chan error)
		go func() { destroyed <- errOf(r.DestroyVolume(t.Context(), "", "db")) }()
		applied := errOf(r.Apply(t.Context(), userOfDB("web"), client.ApplyOptions{}))
		equal(t, fmt.Sprint(i, applied == nil), fmt.Sprint(i, <-destroyed != nil))
	}
}
