package node

import (
	"context"
	"fmt"

	"github.com/belay-storage/belay/internal/engine"
	"github.com/belay-storage/belay/internal/state"
)

// Journal keeps the latest record of each volume on the node's own disk.
type Journal interface {
	// Write makes the changes durable, all or none. A nil value deletes.
	Write(changes map[string][]byte) error
}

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
	tasks := []engine.Task{n.Flush()}
	if n.chores.Failure(choreJournal, choreJournal) != nil {
		// A full disk has room for teardown, which new work must not hold up.
		tearsDown := func(r *record) bool {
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
	task, _ := n.write(choreJournal, func(*record) bool { return true })
	return task
}

func (n *Node) write(step string, chosen func(*record) bool) (engine.Task, int) {
	type version struct {
		record  *record
		intents uint64
	}
	versions := make(map[string]version, len(n.unwritten))
	for id := range n.unwritten {
		if v := n.volume(id); chosen(v.record) {
			versions[id] = version{v.record, v.intents}
		}
	}
	return engine.Task{
		Step: step,
		Run: func(context.Context) error {
			if len(versions) == 0 {
				return nil
			}
			changes := make(map[string][]byte, len(versions))
			for id, version := range versions {
				if changes[id] = nil; version.record != nil {
					changes[id] = state.Encode(version.record)
				}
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
				if err == nil {
					v.synced = written.intents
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
