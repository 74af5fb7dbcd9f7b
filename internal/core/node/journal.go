package node

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

// Journal keeps the latest record of each volume on the node's own disk.
type Journal interface {
	// Write makes the changes durable, all or none. A nil value deletes.
	Write(changes map[string][]byte) error
}

// digest stands for what the journal has of a volume. It is zero if that is not known.
type digest = [sha256.Size]byte

// journalEntry tracks how much of one volume's record is on disk. The volume's
// intents are numbered from 1.
type journalEntry struct {
	// intents is the latest intent, and synced the latest that is on disk.
	intents, synced uint64
	// untouched is the latest intent that was made before any step could be taken.
	untouched uint64
	// withdrawal is the latest intent that ended such a record.
	withdrawal uint64
	stored     digest
}

func (e *journalEntry) saved() bool { return e.synced == e.intents }

func (e *journalEntry) state() plan.JournalState {
	isNew, withdrawing := e.untouched == e.intents, e.synced < e.withdrawal
	switch {
	case e.saved():
		return plan.Saved
	case isNew && withdrawing:
		return plan.Replacing
	case withdrawing:
		return plan.Withdrawing
	case isNew:
		return plan.New
	default:
		return plan.Changed
	}
}

// setIntent replaces a record, and holds back the volume's steps until the new
// one is durable. All that is planned in one pass shares a commit.
func (n *Node) setIntent(id string, v *volume, r *plan.Record) {
	v.journal.intents++
	n.setResult(id, v, r)
	n.nodeWork.Mark(workJournal)
}

// setResult replaces a record with one that nothing waits for: a restart takes
// every step for uncertain anyway. It is written once the volume is at rest.
func (n *Node) setResult(id string, v *volume, r *plan.Record) {
	v.record = r
	n.unwritten[id] = true
}

func (n *Node) planJournal() []engine.Task {
	if len(n.unwritten) == 0 || n.nodeWork.Running(workJournal) {
		return nil
	}
	var tasks []engine.Task
	due := func(id string, v *volume) bool { return !v.journal.saved() || !n.volumeWork.Running(id) }
	if task, count := n.write(workJournal, due); count > 0 {
		tasks = append(tasks, task)
	}
	if n.nodeWork.Failure(workJournal, workJournal) != nil {
		// A full disk has room for teardown, which new work must not hold up.
		tearsDown := func(_ string, v *volume) bool { return v.record == nil || v.record.TearingDown() }
		if task, count := n.write("teardown", tearsDown); count > 0 {
			tasks = append(tasks, task)
		}
	}
	return tasks
}

// Flush returns the task that writes every unwritten record. The engine runs it
// as needed; run it once more after the engine has stopped.
func (n *Node) Flush() engine.Task {
	task, _ := n.write(workJournal, func(string, *volume) bool { return true })
	return task
}

// write returns a task that writes the chosen records in one commit, and their count.
func (n *Node) write(step string, chosen func(string, *volume) bool) (engine.Task, int) {
	type version struct {
		record  *plan.Record
		intents uint64
		stored  digest
	}
	versions := make(map[string]*version, len(n.unwritten))
	for id := range n.unwritten {
		if v := n.volume(id); chosen(id, v) {
			versions[id] = &version{v.record, v.journal.intents, v.journal.stored}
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
				// A volume that is only confirmed again after a restart needs no write.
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
				waited := !v.journal.saved()
				v.journal.stored = digest{}
				if err == nil {
					v.journal.synced, v.journal.stored = written.intents, written.stored
					if v.record == written.record && v.journal.intents == written.intents {
						delete(n.unwritten, id)
					}
				}
				if waited || v.record == nil {
					n.volumeWork.Mark(id)
				}
			}
		},
	}, len(versions)
}
