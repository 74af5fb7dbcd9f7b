package local

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// Check implements apiserver.Local.
func (m *Machine) Check(ctx context.Context, workload api.Ref) error {
	var tasks []engine.Task
	m.Loop.Do(func() { tasks = m.Node.Check(workload) })
	errs := make([]error, len(tasks))
	var probes sync.WaitGroup
	for i, task := range tasks {
		probes.Go(func() {
			errs[i] = task.Run(ctx)
			m.Loop.Do(func() { task.Done(errs[i]) })
		})
	}
	probes.Wait()
	return errors.Join(errs...)
}

// releasePatience is how long a release may be held up before the caller is told why.
const releasePatience = 5 * time.Second

// Release implements apiserver.Local. It returns once the node's part is done, and
// leaves the detaches to be awaited.
func (m *Machine) Release(ctx context.Context, namespace, nameOrPath string) (refs []api.Ref, err error) {
	var ids []string
	m.Loop.Do(func() { ids, err = m.Node.Release(namespace, nameOrPath) })
	m.Resume(ctx)
	for _, id := range ids {
		reason, busy := "", true
		for busy && reason == "" && ctx.Err() == nil {
			patient, cancel := context.WithTimeout(ctx, releasePatience)
			m.Loop.Await(patient, func() bool {
				reason, busy = m.Node.Releasing(id)
				return !busy
			})
			cancel()
		}
		if busy {
			return nil, &api.Error{Code: api.CodeConflict, Message: "the release has begun and will go on, but it waits: " + reason}
		}
		attachment, _, err := store.Read[model.Attachment](ctx, m.Store, model.AttachmentKey(m.Identity.Node, id))
		if err != nil {
			return nil, err
		}
		if attachment != nil && !attachment.Held {
			refs = append(refs, api.Ref{Kind: api.KindAttachment, Name: id + "@" + m.Identity.Node})
		}
	}
	return refs, err
}

// Warnings implements apiserver.Local.
func (m *Machine) Warnings() []string {
	warnings := slices.Concat(m.Findings, m.disks.current())
	m.Loop.Do(func() { warnings = append(warnings, m.Node.Warnings()...) })
	return warnings
}
