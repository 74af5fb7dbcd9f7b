package apiserver_test

import (
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/model"
)

func TestMoveAnnouncesThatEmptyDirsStayBehind(t *testing.T) {
	r := newRig(t)
	write(r, model.NodeKey("there"), model.Node{Meta: api.Meta{Name: "there"}})
	objects := workloadWith(web.Name, api.WorkloadVolume{EmptyDir: &api.EmptyDir{}})
	r.apply(objects, api.Created)
	objects.Workloads[0].Spec.Node = "there"
	for _, want := range []string{"an emptyDir does not move, so the files in data on node here are deleted", ""} {
		changes, err := r.Apply(t.Context(), objects, client.ApplyOptions{})
		r.must(err)
		equal(t, changes[0].Notice, want)
	}
}

func TestClaimThatIsAppliedAgainKeepsAVolumeThatWasBeingForgotten(t *testing.T) {
	r := newRig(t)
	name := model.VolumeName("cluster", api.Meta{Name: db.Name})
	r.apply(claimDB(api.ClaimSpec{}), api.Created)
	r.bind(db, name)
	r.must(errOf(r.ForgetVolume(t.Context(), db.Namespace, db.Name)))
	r.apply(claimDB(api.ClaimSpec{}), api.Configured)
	equal(t, read[model.Volume](r, volumeRef(name)).Deleted.IsZero(), true)
}
