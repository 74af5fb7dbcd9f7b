// Package standby starts the watched directory's workloads while the cluster is out
// of reach. It applies the directory to a store in memory, with the same API and
// the same controller as the cluster has. Its one rule about objects, in claims.go,
// says which claims the cluster would bind in the same way.
//
// Its workloads get the UIDs that the cluster will give them, and its volumes have
// records, so the cluster later adopts the mounts as they are.
package standby

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/controller"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/daemon/local"
	"github.com/belay-storage/belay/internal/daemon/manifestdir"
	"github.com/belay-storage/belay/internal/store/local/memory"
)

// stateFile is what the standby remembers of the watched directory.
const stateFile = "manifests-standby.json"

// Standby is a cluster of one node, in memory.
type Standby struct {
	// Store holds the directory's objects, and what the controller has made of them.
	Store *memory.Store

	machine    *local.Machine
	controller *controller.Controller
	service    *apiserver.Service
	cancel     context.CancelFunc
	// started has the keys of the assignments that the node has been told of.
	started map[string]bool
	waiting waiting
	// unlisted says that the node has been asked to list its data.
	unlisted chan struct{}
}

// Start runs in the loop. Seen is what the root remembers of the cluster's store.
func Start(m *local.Machine, seen local.Seen) *Standby {
	ctx, cancel := context.WithCancel(m.Ctx)
	s := &Standby{Store: memory.New(), machine: m, cancel: cancel, started: map[string]bool{}, unlisted: make(chan struct{}, 1)}
	board := status.NewBoard(slog.New(slog.DiscardHandler), func(key string) {
		s.service.Changed(key)
		s.waiting.explain(key)
	})
	s.waiting = waiting{log: m.Log, board: board, workloads: map[string]*waiter{}}
	s.service = apiserver.New(apiserver.Config{Store: s.Store, Notes: board, Node: m.Identity.Node, Local: m, FormatAssumed: seen == local.Seen{}})
	s.controller = m.NewController(controller.Config{Store: s.Store, Board: board, Resign: func(error) {}}, store.Batch{Reset: true})
	// With no other drivers, it cannot attach or delete what other nodes may be using.
	for name, connected := range m.Connected {
		if traits, _ := builtin.Lookup(name); traits.NodeLocal {
			s.controller.SetDriver(name, connected)
		}
	}
	s.controller.Begin()

	known := clusterFacts{named: m.Identity.Cluster != "", otherDefault: seen.OtherDefault}
	directory := manifestdir.New(manifestdir.Config{
		Dir: m.Identity.Manifests, Node: m.Identity.Node, State: filepath.Join(m.Path, stateFile),
		Target: s.service, Log: m.Log, Filter: known.withoutUncertainClaims,
	})
	// With the cluster's format, the features that wait for an upgrade wait here too.
	// If that format is not known, the oldest is the safe guess.
	identity := model.Cluster{Format: max(seen.StoreFormat, 1), Name: m.Identity.Cluster, Store: local.RandomID()}
	name := m.Identity.Node
	m.Go(func() {
		_, err := s.Store.Commit(ctx, store.Txn{Put: map[string][]byte{model.ClusterKey: model.Encode(identity)}})
		if err != nil || cluster.Join(ctx, s.Store, name, "", time.Now()) != nil {
			return // a store in memory fails only once ctx has ended
		}
		m.Go(func() { s.listVolumes(ctx) })
		directory.Run(ctx)
	})
	m.Go(func() { _ = s.Store.Watch(ctx, store.Watch{}, func(batch store.Batch) { s.hear(ctx, batch) }) })
	return s
}

// Stop runs in the loop. It leaves the mounts for the cluster to adopt.
func (s *Standby) Stop() {
	s.cancel()
	s.controller.Stop()
}

// listVolumes lets the claims find the data that the node has, each time that the store asks.
func (s *Standby) listVolumes(ctx context.Context) {
	comparer := s.machine.Comparer(s.Store, false)
	comparer.Trial = true
	var inUse []model.Source
	s.machine.Loop.Do(func() { inUse = s.machine.Node.InUse() })
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, time.Minute) {
		var retry <-chan time.Time
		if comparer.Compare(ctx, inUse) != nil {
			retry = time.After(pause)
		}
		select {
		case <-ctx.Done():
			return
		case <-retry:
		case <-s.unlisted:
		}
	}
}

func (s *Standby) hear(ctx context.Context, batch store.Batch) {
	s.machine.Loop.Do(func() { s.controller.Hear(batch) })
	for _, entry := range batch.Entries {
		if model.Parse(entry.Key).Kind == model.KindAssignment {
			s.tellNode(ctx, entry)
		}
		if entry.Key == model.NodeKey(s.machine.Identity.Node) {
			s.hearOfNode(entry)
		}
		s.service.Changed(entry.Key)
	}
}

func (s *Standby) hearOfNode(entry store.Entry) {
	if node, _ := store.Decode[model.Node](entry); node == nil || node.Unlisted == 0 {
		return
	}
	select {
	case s.unlisted <- struct{}{}:
	default:
	}
}

// tellNode passes on the assignment of a workload that needs nothing from the cluster.
func (s *Standby) tellNode(ctx context.Context, entry store.Entry) {
	a, _ := store.Decode[model.Assignment](entry)
	if a == nil || a.Released {
		return
	}
	if !a.Release {
		workload, _, _ := store.Read[api.Workload](ctx, s.Store, model.Key(a.Workload))
		s.started[entry.Key] = s.started[entry.Key] || workload != nil && selfContained(a, workload)
	}
	s.machine.Loop.Do(func() {
		if ctx.Err() != nil {
			return
		}
		s.waiting.set(*a, !s.started[entry.Key] && !a.Release)
		if s.started[entry.Key] {
			s.machine.Node.Declare(a)
		}
	})
	// The node's journal sees a teardown through, so the controller need not wait for it.
	answer := *a
	switch {
	case a.Release:
		answer.Released = true
		delete(s.started, entry.Key)
	case slices.ContainsFunc(a.Uses, a.Releases):
		answer.Uses = slices.DeleteFunc(slices.Clone(a.Uses), a.Releases)
	default:
		return
	}
	// After a conflict the later assignment comes here too.
	_, _ = s.Store.Commit(ctx, store.Txn{If: map[string]model.Revision{entry.Key: entry.Revision}, Put: map[string][]byte{entry.Key: model.Encode(answer)}})
}

// selfContained reports whether all of a workload's volumes are assigned, and on this node.
func selfContained(a *model.Assignment, workload *api.Workload) bool {
	lacking := func(use model.Use) bool { return !use.Source.Traits().NodeLocal || use.Leaving }
	return a.UID == workload.UID && len(a.Uses) == len(workload.Spec.Volumes) && !slices.ContainsFunc(a.Uses, lacking)
}
