package plan

import (
	"testing"

	"github.com/belay-storage/belay/internal/core/model"
)

func TestHoldMovesAnAttachmentFromBeforeTheRootMoved(t *testing.T) {
	source := model.Source{DriverVolume: model.DriverVolume{Driver: "csi", Handle: "vol"}}
	for present, want := range map[string]model.Phase{"new": model.Attaching, "old": model.Attached} {
		desired := Desired{
			Node:       &model.Node{Drivers: map[string]model.DriverInfo{"csi": {NodeID: present}}},
			Attachment: &model.Attachment{Source: source, NodeID: "old", Phase: model.Attached, Held: true},
		}
		next := NextAttachment("a", desired, &Record{Source: source, NodeID: "new"}, Step{Kind: Hold})
		if next.NodeID != present || next.Phase != want || !next.Held {
			t.Errorf("on machine %s: got %+v", present, next)
		}
	}
}
