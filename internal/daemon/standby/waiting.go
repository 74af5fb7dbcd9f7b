package standby

import (
	"cmp"
	"fmt"
	"log/slog"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/status"
)

// waiting logs why workloads do not start. Only the log can tell, since the API
// answers from the cluster's store. It belongs to the loop.
type waiting struct {
	log   *slog.Logger
	board *status.Board
	// workloads has, by key, those that are assigned and not started.
	workloads map[string]*waiter
}

type waiter struct {
	assignment model.Assignment
	logged     string
}

// set takes a workload's latest assignment, and whether that is kept from the node.
func (w waiting) set(a model.Assignment, waits bool) {
	key := model.Key(a.Workload)
	if !waits {
		delete(w.workloads, key)
		return
	}
	w.workloads[key] = cmp.Or(w.workloads[key], &waiter{})
	w.workloads[key].assignment = a
	w.explain(key)
}

// explain logs the reason of the workload with that key, if it waits for a new one.
func (w waiting) explain(key string) {
	waiter := w.workloads[key]
	if waiter == nil {
		return
	}
	note, _ := w.board.Get(key)
	if reason := obstacle(waiter.assignment, note); reason != "" && reason != waiter.logged {
		waiter.logged = reason
		w.log.Info("waiting; without etcd, a workload starts only if all that it needs is in the watched directory and on this node",
			"object", waiter.assignment.Workload.String(), "reason", reason)
	}
}

// obstacle names a volume that keeps a workload from starting.
func obstacle(a model.Assignment, note model.Note) string {
	for _, use := range a.Uses {
		if !use.Source.Traits().NodeLocal {
			return fmt.Sprintf("volume %s: driver %s needs the cluster", use.Name, use.Source.Driver)
		}
	}
	for _, volume := range note.Volumes {
		if volume.Reason != "" {
			return fmt.Sprintf("volume %s: %s", volume.Name, volume.Reason)
		}
	}
	return note.Reason
}
