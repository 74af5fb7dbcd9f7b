package metrics

import (
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

func TestAgeRunsFromWhenAVolumeWasLastAtRest(t *testing.T) {
	p, now := progress{byKey: map[string][]place{}}, time.Now()
	key := model.AssignmentKey("a", api.Ref{Namespace: "default", Name: "db"})
	for _, turn := range []struct {
		step    api.Step
		minutes time.Duration
	}{{api.StepStage, 1}, {api.StepPublish, 2}, {api.StepUnpublish, 3}, {api.StepPublish, 4}, {api.StepReady, 5}, {api.StepUnpublish, 1}} {
		volume := api.WorkloadVolumeStatus{Name: "v", Step: turn.step, Reason: now.String()}
		p.note(key, model.Note{Volumes: []model.VolumeNote{{WorkloadVolumeStatus: volume}}}, now)
		now = now.Add(time.Minute)
		if _, oldest := p.sum(now); len(oldest) != 1 || oldest[turn.step] != turn.minutes*time.Minute {
			t.Errorf("at %s: %v, want %d minutes", turn.step, oldest, turn.minutes)
		}
	}
	p.note(key, model.Note{}, now)
	if len(p.byKey) != 0 {
		t.Errorf("a workload that has gone leaves %v", p.byKey)
	}
}

func TestWhatWaitsForItsUserIsNotStuck(t *testing.T) {
	user := []api.Ref{{Name: "db"}}
	for _, c := range []struct {
		kind   api.Kind
		status api.Status
		stuck  bool
	}{
		{api.KindClaim, api.Status{State: api.StateWaiting, Reason: "no such class"}, true},
		{api.KindClaim, api.Status{State: api.StateWaiting, Reason: model.NoConsumer}, false},
		{api.KindClaim, api.Status{State: api.StateDeleting, UsedBy: user}, false},
		{api.KindVolume, api.Status{State: api.StateDeleting}, true},
		{api.KindVolume, api.Status{State: api.StateDeleting, UsedBy: user}, false},
		{api.KindVolume, api.Status{State: api.StateRetained}, false},
	} {
		if places := placesOf(c.kind, model.Note{Status: c.status}); len(places) > 0 != c.stuck {
			t.Errorf("%s %+v: %v", c.kind, c.status, places)
		}
	}
}
