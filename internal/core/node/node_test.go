package node

import (
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/core/node/plan"
)

// The node has no driver, host or store here, so any call would panic.
func TestUnknownStepFailsAndCallsNothing(t *testing.T) {
	v := &volume{record: &plan.Record{Stages: true, Stage: plan.Undoing}}
	task := new(Node).task("id", v, plan.Desired{}, plan.Step{Kind: "ready"})
	if err := task.Run(t.Context()); err == nil || !strings.Contains(err.Error(), `"ready"`) {
		t.Errorf("got %v, want an error that names the step", err)
	}
}

func TestJournalStateFollowsWhatIsOnDisk(t *testing.T) {
	for name, c := range map[string]struct {
		entry journalEntry
		want  plan.JournalState
	}{
		"nothing intended":                  {journalEntry{}, plan.Saved},
		"first record":                      {journalEntry{intents: 1, untouched: 1}, plan.New},
		"first record on disk":              {journalEntry{intents: 1, untouched: 1, synced: 1}, plan.Saved},
		"later intent":                      {journalEntry{intents: 2, untouched: 1, synced: 1}, plan.Changed},
		"withdrawn, but the write landed":   {journalEntry{intents: 2, untouched: 1, withdrawal: 2, synced: 1}, plan.Withdrawing},
		"new record before the withdrawal":  {journalEntry{intents: 3, untouched: 3, withdrawal: 2}, plan.Replacing},
		"new record, withdrawal is on disk": {journalEntry{intents: 3, untouched: 3, withdrawal: 2, synced: 2}, plan.New},
	} {
		if got := c.entry.state(); got != c.want {
			t.Errorf("%s: got state %d, want %d", name, got, c.want)
		}
	}
}
