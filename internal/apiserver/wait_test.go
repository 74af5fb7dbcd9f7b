package apiserver_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/model"
)

type waiting struct {
	*rig
	reports chan api.Progress
	result  chan error
}

func (r *rig) start(wait func(context.Context, []api.Ref, func(api.Progress)) error, refs ...api.Ref) waiting {
	w := waiting{r, make(chan api.Progress, 16), make(chan error, 1)}
	go func() {
		defer close(w.reports)
		w.result <- wait(r.Context(), refs, func(p api.Progress) { w.reports <- p })
	}()
	return w
}

// reaches skips reports until this one.
func (w waiting) reaches(want ...api.Pending) {
	w.Helper()
	var last api.Progress
	for last = range w.reports {
		if fmt.Sprintf("%#v", append([]api.Pending(nil), last.Pending...)) == fmt.Sprintf("%#v", want) {
			return
		}
	}
	w.Fatalf("the wait ended with %v after %#v; want %#v", <-w.result, last, want)
}

func (w waiting) ends() {
	w.Helper()
	w.reaches()
	w.must(<-w.result)
}

func TestWaitReadyReportsEachStep(t *testing.T) {
	r := newRig(t)
	r.apply(userOfDB("web"))
	r.apply(claimDB(api.ClaimSpec{}))
	w := r.start(r.WaitReady, db, web, volumeRef("any"))
	provision := api.Pending{Ref: web, Volume: "data", Step: api.StepProvision}
	w.reaches(api.Pending{Ref: db, Step: api.StepProvision}, provision)
	r.bind(db, "v")
	w.reaches(provision)
	r.nodeSays(web, at(api.StepAttach, ""))
	w.reaches(api.Pending{Ref: web, Volume: "data", Step: api.StepAttach})
	r.controllerSays(model.AttachmentKey(node, "id"), api.Status{Reason: "slow"})
	w.reaches(api.Pending{Ref: web, Volume: "data", Step: api.StepAttach, Reason: "slow"})
	r.nodeSays(web, at(api.StepReady, ""))
	w.ends()
}

func TestClaimThatLacksOnlyAWorkloadIsDone(t *testing.T) {
	r := newRig(t)
	r.apply(claimDB(api.ClaimSpec{}))
	r.controllerSays(model.Key(db), api.Status{State: api.StateWaiting, Reason: model.NoConsumer})
	r.start(r.WaitReady, db).ends()
}

func TestWaitForSecretLastsUntilItsVolumesShowIt(t *testing.T) {
	r := newRig(t)
	r.apply(workloadWith("web", api.WorkloadVolume{Secret: &api.Files{Name: secret.Name}}))
	r.apply(secretWith("1"))
	volume, used := at(api.StepReady, ""), api.Status{State: api.StateReady, UsedBy: []api.Ref{web}}
	volume.Content = r.revision()
	r.nodeSays(web, volume)
	r.controllerSays(model.Key(secret), used)
	r.apply(secretWith("2"))
	w := r.start(r.WaitReady, secret)
	w.reaches(api.Pending{Ref: secret})
	r.controllerSays(model.Key(secret), used)
	w.reaches(api.Pending{Ref: web, Volume: "data", Step: api.StepPublish, Reason: "it still shows the old secret login"})
	volume.Content = r.revision()
	r.nodeSays(web, volume)
	w.ends()
}

func TestDeletionEndsWaitReady(t *testing.T) {
	r := newRig(t)
	r.refused(r.WaitReady(t.Context(), []api.Ref{web}, nil), api.CodeNotFound, "workload web")
	r.apply(userOfDB("web"))
	w := r.start(r.WaitReady, web)
	<-w.reports
	r.mark(web)
	r.refused(<-w.result, api.CodeConflict, "being deleted")
}

func TestWaitGoneSaysWhatRemains(t *testing.T) {
	r := newRig(t)
	r.apply(claimDB(api.ClaimSpec{}))
	r.mark(db)
	r.controllerSays(model.Key(db), api.Status{State: api.StateDeleting, UsedBy: []api.Ref{web}})
	r.nodeFinds(web, at(api.StepUnstage, "busy"))
	refs, err := r.ReleaseVolume(t.Context(), "", "web")
	r.must(err)
	w := r.start(r.WaitGone, append(refs, db)...)
	used := api.Pending{Ref: db, Reason: "it is still used by workload web"}
	w.reaches(api.Pending{Ref: web, Volume: "data", Step: api.StepUnstage, Reason: "busy"}, used)
	r.board.Remove(model.AssignmentKey(node, web))
	w.reaches(used)
	write(r, model.Key(db), model.Claim{Meta: api.Meta{UID: "another"}})
	w.ends()
}

func TestWatchFollowsANameThatComesAndGoes(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var seen []api.State
	steps := []func(){func() { r.apply(claimDB(api.ClaimSpec{})) }, func() { r.bind(db, "v") }, func() { r.remove(db) }, cancel}
	err := r.Claims().Watch(ctx, client.Query{Name: "db"}, func(list api.List[api.Claim]) {
		seen = append(seen, append(list.Items, api.Claim{})[0].Status.State)
		steps[len(seen)-1]()
	})
	equal(t, seen, []api.State{"", api.StateWaiting, api.StateBound, ""})
	equal(t, err, context.Canceled)
}

func TestStoppedServerLeavesWaitersUnreachable(t *testing.T) {
	r := newRig(t)
	r.apply(userOfDB("web"))
	w := r.start(r.WaitReady, web)
	<-w.reports
	r.must(r.http.Close())
	equal(t, errors.Is(<-w.result, client.ErrUnreachable), true)
}

func TestEachChangeWakesOnlyItsOwnWaiters(t *testing.T) {
	const n = 300
	r := newRig(t)
	var refs []api.Ref
	var waits []waiting
	for i := range n {
		refs = append(refs, named(api.KindWorkload, fmt.Sprint("w", i)))
		r.apply(userOfDB(refs[i].Name))
		waits = append(waits, r.start(r.WaitReady, refs[i]))
		<-waits[i].reports
	}
	all := r.start(r.WaitReady, refs...)
	<-all.reports
	r.store.gets.Store(0)
	for i, w := range waits {
		r.nodeSays(refs[i], at(api.StepReady, ""))
		w.ends()
	}
	all.ends()
	if gets := r.store.gets.Load(); gets > 2*n || r.store.lists.Load() > 0 {
		t.Errorf("%d gets and %d lists for %d changes", gets, r.store.lists.Load(), n)
	}
}

// BenchmarkApplyAndWait is the API's own share of the time from apply to ready.
func BenchmarkApplyAndWait(b *testing.B) {
	r := newRig(b)
	for b.Loop() {
		r.apply(userOfDB("web"))
		r.must(r.WaitReady(b.Context(), []api.Ref{web}, func(api.Progress) { r.nodeSays(web, at(api.StepReady, "")) }))
		r.remove(web)
	}
}
