package daemon

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// local answers the API's questions about this node.
type local struct{ *Daemon }

func (l local) Check(ctx context.Context, workload api.Ref) error {
	var tasks []engine.Task
	l.loop.Do(func() { tasks = l.node.Check(workload) })
	errs := make([]error, len(tasks))
	var probes sync.WaitGroup
	for i, task := range tasks {
		probes.Go(func() {
			errs[i] = task.Run(ctx)
			l.loop.Do(func() { task.Done(errs[i]) })
		})
	}
	probes.Wait()
	return errors.Join(errs...)
}

// releasePatience is how long a release may be held up before the caller is told why.
const releasePatience = 5 * time.Second

// Release returns once the node's part is done, and leaves the detaches to be awaited.
func (l local) Release(ctx context.Context, namespace, nameOrPath string) (refs []api.Ref, err error) {
	var ids []string
	l.loop.Do(func() { ids, err = l.node.Release(namespace, nameOrPath) })
	l.engage(ctx)
	for _, id := range ids {
		reason, busy := "", true
		for busy && reason == "" && ctx.Err() == nil {
			patient, cancel := context.WithTimeout(ctx, releasePatience)
			l.loop.Await(patient, func() bool {
				reason, busy = l.node.Releasing(id)
				return !busy
			})
			cancel()
		}
		if busy {
			return nil, &api.Error{Code: api.CodeConflict, Message: "the release has begun and will go on, but it waits: " + reason}
		}
		attachment, _, err := store.Read[model.Attachment](ctx, l.store, model.AttachmentKey(l.identity.Node, id))
		if err != nil {
			return nil, err
		}
		if attachment != nil && !attachment.Held {
			refs = append(refs, api.Ref{Kind: api.KindAttachment, Name: id + "@" + l.identity.Node})
		}
	}
	return refs, err
}

func (l local) Drivers() []api.Driver {
	found := map[string]*api.Driver{}
	l.loop.Do(func() {
		for name, connected := range l.drivers {
			found[name] = describeDriver(connected.Info)
		}
	})
	if l.watcher != nil {
		for _, socket := range l.watcher.Sockets() {
			name := socket.Driver
			if name == "" {
				name = strings.TrimSuffix(filepath.Base(socket.Path), ".sock")
			}
			if found[name] == nil {
				found[name] = &api.Driver{Meta: api.Meta{Name: name}}
				found[name].Status.State = api.StateWaiting
			}
			if status := &found[name].Status; status.Socket == "" || socket.Err != "" {
				status.Socket, status.Reason = socket.Path, socket.Err
			}
		}
	}
	var drivers []api.Driver
	for _, name := range slices.Sorted(maps.Keys(found)) {
		drivers = append(drivers, *found[name])
	}
	return drivers
}

func describeDriver(info model.DriverInfo) *api.Driver {
	d := &api.Driver{Meta: api.Meta{Name: info.Name}}
	d.Status.State, d.Status.Version, d.Status.MaxVolumes = api.StateReady, info.Version, info.MaxVolumes
	d.Status.BuiltIn = isBuiltIn(info.Name)
	for i, has := range []bool{info.Provisions, info.Attaches, info.Stages} {
		if has {
			d.Status.Steps = append(d.Status.Steps, []api.Step{api.StepProvision, api.StepAttach, api.StepStage}[i])
		}
	}
	return d
}

func (l local) Warnings() []string {
	warnings := slices.Concat(l.news, l.disks.standing())
	var replaced bool
	l.loop.Do(func() { warnings, replaced = append(warnings, l.node.Warnings()...), len(l.identity.FormerStores) > 0 })
	if replaced && l.member == nil && l.hasUnexplained() {
		warnings = append(warnings, "this root's store was lost or replaced, so what it set up is left as it is; apply the same manifests again to adopt that")
	}
	if l.static != nil {
		warnings = append(warnings, l.static.Warnings()...)
	}
	return warnings
}

func (l local) hasUnexplained() bool {
	for _, note := range l.board.List(model.NodePrefix(l.identity.Node)) {
		if note.State == api.StateUnknown {
			return true
		}
	}
	return false
}
