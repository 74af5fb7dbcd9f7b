package sim

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/belay-storage/belay/internal/core/node"
)

var errFull = errors.New("the disk is full")

// journal implements node.Journal.
type journal struct {
	machine *machine
	records map[string][]byte
	// full leaves room to change and delete records, and none to add one.
	full bool
	// lost is what the next start is told, and everLost stays set.
	lost, everLost bool
}

func (j *journal) Write(changes map[string][]byte) error {
	w := j.machine.world
	if !w.pause("Journal", nil) {
		return errKilled
	}
	w.checkSynced("a write to the journal")
	for id, record := range changes {
		if j.full && record != nil && j.records[id] == nil {
			return errFull
		}
	}
	fate := w.fateOf("Journal", failsBefore, failsAfter)
	if fate == failsBefore {
		return errInjected
	}
	for _, id := range slices.Sorted(maps.Keys(changes)) {
		if w.trace != nil {
			w.say("%s: journal %s%v = %s", j.machine.name, short(id), fate, short(string(changes[id])))
		}
		w.checkNoSecret("the journal", changes[id])
		j.records[id] = changes[id]
		if changes[id] == nil {
			delete(j.records, id)
		}
	}
	if fate == failsAfter {
		return errInjected
	}
	return nil
}

// entry is as much of a record as the checks read.
type entry struct {
	Source      struct{ Handle string }
	Stage       string
	Targets     []entryTarget
	Filesystems []node.Filesystem
	Position    struct{ Term uint64 } `json:"standing"`
}

type entryTarget struct{ ID, Phase string }

func (e entry) saw(f *filesystem) bool { return slices.Contains(e.Filesystems, f.identity()) }

// covers reports whether the record knows that the point may be set up.
func (e entry) covers(p *point) bool {
	if p.Target == "" {
		return e.Stage != ""
	}
	return slices.ContainsFunc(e.Targets, func(t entryTarget) bool { return t.ID == p.Target && t.Phase != "" })
}

func (j *journal) read(id string) (e entry) {
	_ = json.Unmarshal(j.records[id], &e) // one that is missing or damaged says nothing
	return e
}
