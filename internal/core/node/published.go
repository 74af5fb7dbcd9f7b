package node

import (
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

// Publication is one of the places where a volume was verified.
type Publication struct {
	Expectation
	Staged bool
	// Trouble is what the last probe found wrong there, if that keeps it from use.
	Trouble string
}

// Published returns where a volume is mounted for a workload, if it is. It
// prefers a mount with no trouble.
func (n *Node) Published(id string) (found Publication, ok bool) {
	r := n.recordOf(id)
	if r == nil {
		return found, false
	}
	for i := range r.Targets {
		t := &r.Targets[i]
		if !t.HandedOut() || !t.Phase.Up() {
			continue
		}
		found, ok = Publication{Expectation: expectation(id, r, t), Staged: r.Stages}, true
		found.Filesystem = t.Filesystem
		if t.Health == Healthy || t.Health == TurnedReadOnly {
			break
		}
		found.Trouble = t.Detail
	}
	return found, ok
}

// PublishedVolumes returns the ID of each volume that is mounted for a workload.
func (n *Node) PublishedVolumes() map[string]bool {
	ids := map[string]bool{}
	for id := range n.volumes {
		if _, ok := n.Published(id); ok {
			ids[id] = true
		}
	}
	return ids
}

// Serving reports whether some workload has the volume, confirmed and healthy.
func (n *Node) Serving(id string) bool {
	return n.recordOf(id).Has(func(t *plan.Target) bool { return t.Phase == plan.Confirmed && !t.Faulty() })
}

// Recorded returns a volume as the journal has it, if it does.
func (n *Node) Recorded(id string) model.Source {
	if r := n.recordOf(id); r != nil {
		return r.Source
	}
	return model.Source{}
}

func (n *Node) recordOf(id string) *plan.Record {
	if v := n.volumes[id]; v != nil {
		return v.record
	}
	return nil
}
