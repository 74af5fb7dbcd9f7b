package metrics

import (
	"slices"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
)

var (
	nodeSteps = []api.Step{
		api.StepAttach, api.StepHold, api.StepStage, api.StepPublish, api.StepReady,
		api.StepUnpublish, api.StepUnstage, api.StepRelease, api.StepUnknown,
	}
	unfinishedSteps = []api.Step{
		api.StepProvision, api.StepAttach, api.StepHold, api.StepStage, api.StepPublish,
		api.StepUnpublish, api.StepUnstage, api.StepRelease, api.StepDetach, driver.StepReclaim, api.StepUnknown,
	}
)

// progress follows the status board, which does not say since when a note has stood.
type progress struct {
	mu    sync.Mutex
	byKey map[string][]place
}

// place is where one volume stands in one note.
type place struct {
	volume string
	step   api.Step
	// onNode is set for a volume of a workload of this node.
	onNode bool
	// since outlasts a change of step or reason, or a volume that goes round in
	// circles would never grow old.
	since time.Time
}

// Note takes the board's note under a key, which is zero if that has gone.
func (n *Node) Note(key string, note model.Note) { n.progress.note(key, note, time.Now()) }

func (p *progress) note(key string, note model.Note, now time.Time) {
	places := placesOf(model.Parse(key).Kind, note)
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range places {
		places[i].since = now
		for _, old := range p.byKey[key] {
			if old.volume == places[i].volume && slices.Contains(unfinishedSteps, old.step) {
				places[i].since = old.since
			}
		}
	}
	p.byKey[key] = places
	if len(places) == 0 {
		delete(p.byKey, key)
	}
}

// placesOf leaves out what waits only for its user, such as a deleted claim
// that a workload still has.
func placesOf(kind api.Kind, note model.Note) (places []place) {
	for _, volume := range note.Volumes {
		places = append(places, place{volume: volume.Name, step: volume.Step, onNode: kind == model.KindAssignment})
	}
	waiting, deleting := note.State == api.StateWaiting, note.State == api.StateDeleting
	switch {
	case waiting && kind == api.KindClaim && note.Reason != model.NoConsumer, waiting && kind == api.KindVolume:
		return []place{{step: api.StepProvision}}
	case deleting && kind == api.KindVolume && len(note.UsedBy) == 0:
		return []place{{step: driver.StepReclaim}}
	case waiting && kind == api.KindAttachment:
		return []place{{step: api.StepAttach}}
	case deleting && kind == api.KindAttachment:
		return []place{{step: api.StepDetach}}
	default:
		return places
	}
}

// sum counts this node's volumes at each step, and gives the longest wait at each.
func (p *progress) sum(now time.Time) (counts map[api.Step]int, oldest map[api.Step]time.Duration) {
	counts, oldest = map[api.Step]int{}, map[api.Step]time.Duration{}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, places := range p.byKey {
		for _, at := range places {
			if at.onNode {
				counts[at.step]++
			}
			oldest[at.step] = max(oldest[at.step], now.Sub(at.since))
		}
	}
	return counts, oldest
}
