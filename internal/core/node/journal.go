package node

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
)

// Journal keeps the latest record of each volume on the node's own disk.
type Journal interface {
	// Write makes the changes durable, all or none. A nil value deletes.
	Write(changes map[string][]byte) error
}

// digest stands for what the journal has of a volume. It is zero if that is not known.
type digest = [sha256.Size]byte

// setIntent replaces a record, and holds back the volume's steps until the new
// one is durable. All that is planned in one pass shares a commit.
func (n *Node) setIntent(id string, v *volume, r *record) {
	v.intents, v.unused = v.intents+1, false
	n.setResult(id, v, r)
	n.chores.Mark(choreJournal)
}

// setResult replaces a record with one that nothing waits for: a restart takes
// every step for uncertain anyway. It is written once the volume is at rest.
func (n *Node) setResult(id string, v *volume, r *record) {
	v.record = r
	n.unwritten[id] = true
}

func (n *Node) planJournal() []engine.Task {
	if len(n.unwritten) == 0 || n.chores.Running(choreJournal) {
		return nil
	}
	var tasks []engine.Task
	ripe := func(id string, v *volume) bool { return v.synced != v.intents || !n.work.Running(id) }
	if task, count := n.write(choreJournal, ripe); count > 0 {
		tasks = append(tasks, task)
	}
	if n.chores.Failure(choreJournal, choreJournal) != nil {
		// A full disk has room for teardown, which new work must not hold up.
		tearsDown := func(_ string, v *volume) bool {
			r := v.record
			return r == nil || r.Stage == undoing || r.has(func(t target) bool { return t.Final })
		}
		if task, count := n.write("teardown", tearsDown); count > 0 {
			tasks = append(tasks, task)
		}
	}
	return tasks
}

// Flush returns the task that writes every unwritten record. The engine runs it
// as needed; run it once more after the engine has stopped.
func (n *Node) Flush() engine.Task {
	task, _ := n.write(choreJournal, func(string, *volume) bool { return true })
	return task
}

func (n *Node) write(step string, chosen func(string, *volume) bool) (engine.Task, int) {
	type version struct {
		record  *record
		intents uint64
		stored  digest
	}
	versions := make(map[string]*version, len(n.unwritten))
	for id := range n.unwritten {
		if v := n.volume(id); chosen(id, v) {
			versions[id] = &version{v.record, v.intents, v.stored}
		}
	}
	return engine.Task{
		Step: step,
		Run: func(context.Context) error {
			changes := make(map[string][]byte, len(versions))
			for id, version := range versions {
				var value []byte
				if version.record != nil {
					value = model.Encode(version.record)
				}
				// A volume that is confirmed again after a restart is as the journal has it.
				if sum := sha256.Sum256(value); sum != version.stored {
					changes[id], version.stored = value, sum
				}
			}
			if len(changes) == 0 {
				return nil
			}
			if err := n.config.Journal.Write(changes); err != nil {
				return fmt.Errorf("write the journal: %w", err)
			}
			return nil
		},
		Done: func(err error) {
			for _, id := range sortedKeys(versions) {
				v, written := n.volume(id), versions[id]
				waited := v.synced != v.intents
				if v.stored = (digest{}); err == nil {
					v.synced, v.stored = written.intents, written.stored
					if v.record == written.record && v.intents == written.intents {
						delete(n.unwritten, id)
					}
				}
				if waited || v.record == nil {
					n.work.Mark(id)
				}
			}
		},
	}, len(versions)
}
