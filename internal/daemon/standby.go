package daemon

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/controller"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/daemon/manifestdir"
	"github.com/belay-storage/belay/internal/store/local/memory"
)

// standbyFile is what the standby remembers of the watched directory.
const standbyFile = "manifests-standby.json"

// standby starts the watched directory's node-local workloads while the cluster
// is out of reach. It is a cluster of one in memory, whose assignments the node
// is told of. They have the names and UIDs that the real cluster will give them,
// and the volumes that it makes have records, so the cluster adopts their mounts as they are.
type standby struct {
	store *memory.Store
	stop  func()
}

// startStandby runs in the loop.
func (m *member) startStandby() {
	if m.standby != nil || m.identity.Manifests == "" || m.config.Mode != Serve {
		return
	}
	ctx, cancel := context.WithCancel(m.ctx)
	s, self := memory.New(), m.identity.Node
	var service *apiserver.Service
	board := status.NewBoard(slog.New(slog.DiscardHandler), func(key string) { service.Changed(key) })
	service = apiserver.New(apiserver.Config{Store: s, Notes: board, Node: self, Local: local{m.Daemon}})
	controller := m.begin(m.newController(controller.Config{Store: s, Board: board, Resign: func(error) {}}, store.Batch{Reset: true}))
	m.standby = &standby{s, func() { cancel(); controller.Stop() }}

	source := manifestdir.New(manifestdir.Config{
		Dir: m.identity.Manifests, Node: self, State: filepath.Join(m.path, standbyFile), Target: service,
		Log: m.config.Log, Filter: nodeLocal{named: m.identity.Cluster != "", otherDefault: m.seen.OtherDefault}.filter,
	})
	m.background.Go(func() {
		if cluster.Join(ctx, s, self, "", time.Now()) == nil {
			source.Run(ctx)
		}
	})
	m.background.Go(func() { m.listForStandby(ctx, s) })
	m.background.Go(func() {
		_ = s.Watch(ctx, store.Watch{}, func(batch store.Batch) {
			m.loop.Do(func() { controller.Hear(batch) })
			for _, entry := range batch.Entries {
				m.declare(ctx, s, entry)
				service.Changed(entry.Key)
			}
		})
	})
}

// listForStandby lets the standby's claims find the data that the node has.
func (m *member) listForStandby(ctx context.Context, s store.Store) {
	comparer := m.comparer(s)
	comparer.Trial = true
	var inUse []model.Source
	m.loop.Do(func() { inUse = m.node.InUse() })
	for pause := firstReconnect; ctx.Err() == nil; pause = min(2*pause, defaultAudit) {
		self, _, _ := store.Read[model.Node](ctx, s, model.NodeKey(comparer.Node))
		if self != nil && comparer.Compare(ctx, inUse) == nil {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// relistAfterStandby keeps the cluster from making a second volume for a claim
// that a standby has made one for, also in an earlier process.
func (m *member) relistAfterStandby() error {
	if m.identity.Manifests == "" {
		return nil
	}
	return cluster.Relist(m.ctx, m.client.Store(), m.identity.Node)
}

func (m *member) declare(ctx context.Context, s store.Store, entry store.Entry) {
	if model.Parse(entry.Key).Kind != model.KindAssignment {
		return
	}
	a, _ := store.Decode[model.Assignment](entry)
	if a == nil || a.Released {
		return
	}
	m.loop.Do(func() {
		if ctx.Err() == nil {
			m.node.Declare(a)
		}
	})
	if a.Released = a.Release; a.Released { // the journal sees the teardown through
		_, _ = s.Commit(ctx, store.Txn{Put: map[string][]byte{entry.Key: model.Encode(a)}})
	}
}

// stopStandby runs in the loop.
func (m *member) stopStandby() {
	if m.standby != nil {
		m.standby.stop()
		m.standby = nil
	}
}

// withStandby is the node's store. It finds the standby's secrets and config maps.
type withStandby struct {
	store.Store
	member *member
}

func (s withStandby) Get(ctx context.Context, key string) (store.Entry, error) {
	var standby *standby
	s.member.loop.Do(func() { standby = s.member.standby })
	if standby != nil {
		if entry, err := standby.store.Get(ctx, key); err == nil && entry.Value != nil {
			return entry, nil
		}
	}
	return s.Store.Get(ctx, key)
}

// nodeLocal picks what the standby can resolve just as the cluster would.
type nodeLocal struct {
	// named is set if the cluster's name is known, by which the volumes of format 1 are found.
	named bool
	// otherDefault is set if a claim that names no class may not be of class dir.
	otherDefault bool
}

func (n nodeLocal) filter(all api.Objects) api.Objects {
	n.otherDefault = n.otherDefault || slices.ContainsFunc(all.Classes, func(c api.Class) bool { return c.Spec.Default }) ||
		slices.ContainsFunc(all.Volumes, func(v api.Volume) bool { return v.Spec.Class == "" })
	local := api.Objects{Secrets: all.Secrets, ConfigMaps: all.ConfigMaps}
	for _, volume := range all.Volumes {
		if volume.Spec.HostPath != nil || volume.Spec.Local != "" {
			local.Volumes = append(local.Volumes, volume)
		}
	}
	for _, claim := range all.Claims {
		if n.resolves(claim, local.Volumes) {
			local.Claims = append(local.Claims, claim)
		}
	}
	for _, w := range all.Workloads {
		remote := func(v api.WorkloadVolume) bool {
			declared := func(c api.Claim) bool { return c.Namespace == w.Namespace && c.Name == v.Claim }
			return v.NFS != nil || v.CSI != nil || v.Claim != "" && !slices.ContainsFunc(local.Claims, declared)
		}
		if !slices.ContainsFunc(w.Spec.Volumes, remote) {
			local.Workloads = append(local.Workloads, w)
		}
	}
	return local
}

func (n nodeLocal) resolves(claim api.Claim, volumes []api.Volume) bool {
	switch class := claim.Spec.Class; {
	case slices.ContainsFunc(volumes, func(v api.Volume) bool {
		return v.Name == claim.Spec.Volume || v.Spec.ReservedFor.Namespace == claim.Namespace && v.Spec.ReservedFor.Name == claim.Name
	}):
		return true
	case claim.Spec.Volume != "" || !n.named:
		return false
	case class == nil:
		return !n.otherDefault
	default:
		return *class == api.ClassDir || *class == api.ClassDisk
	}
}
