package manifestdir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/manifest"
	memorystore "github.com/belay-storage/belay/internal/store/local/memory"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// rig is a source and a real service, with no controller: what is marked stays.
type rig struct {
	*testing.T
	*Source
	store   *flakyStore
	service *apiserver.Service
	log     bytes.Buffer
}

type flakyStore struct {
	store.Store
	down atomic.Bool
}

func (s *flakyStore) List(ctx context.Context, prefix string) ([]store.Entry, model.Revision, error) {
	if s.down.Load() {
		return nil, 0, errors.New("no route to the store")
	}
	return s.Store.List(ctx, prefix)
}

type idleNode struct{ apiserver.Local }

func (idleNode) Check(context.Context, api.Ref) error { return nil }
func (idleNode) Warnings() []string                   { return nil }

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{T: t}
	dir := sandbox.Dir(t)
	r.Source = New(Config{
		Dir: filepath.Join(dir, "manifests"), Node: "here", State: filepath.Join(dir, "state.json"),
		Log: slog.New(slog.NewTextHandler(&r.log, nil)),
	})
	r.must(os.Mkdir(r.config.Dir, 0o755))
	r.newStore()
	return r
}

func (r *rig) newStore() {
	r.store = &flakyStore{Store: memorystore.New()}
	notes := status.NewBoard(slog.New(slog.DiscardHandler), func(string) {})
	r.service = apiserver.New(apiserver.Config{Store: r.store, Notes: notes, Node: "here", Local: idleNode{}})
	r.config.Target = r.service
	r.restart()
}

func (r *rig) restart() {
	r.Source = New(r.config)
	r.grace = 20 * time.Millisecond
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.config.Dir, name) }

func (r *rig) write(name, content string) { r.must(os.WriteFile(r.path(name), []byte(content), 0o644)) }

// step is one pass, and sync is passes until no grace period runs.
func (r *rig) step() outcome {
	began := time.Now()
	var seen snapshot
	if r.config.Dir != "" {
		seen = scan(r.config.Dir)
	}
	o := r.pass(r.Context(), seen, began)
	r.report(r.Context(), o)
	return o
}

func (r *rig) sync() {
	for o := r.step(); !o.due.IsZero(); o = r.step() {
		sleep(r.Context(), time.Until(o.due))
	}
}

// follow runs the source until the test ends or stop is called.
func (r *rig) follow() (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.Source.Run(ctx)
	}()
	stop = func() {
		cancel()
		<-done
	}
	r.Cleanup(stop)
	return stop
}

// stored lists the store as "KIND NAME FILE", with "-" for no file, and "!" after what is marked.
func (r *rig) stored() (lines []string) {
	entries, _, err := r.store.Store.List(r.Context(), "")
	r.must(err)
	for _, entry := range entries {
		meta, err := store.Decode[api.Meta](entry)
		r.must(err)
		line := model.Parse(entry.Key).String() + " -"
		if meta.Manifest != "" {
			line = strings.TrimSuffix(line, "-") + filepath.Base(meta.Manifest)
		}
		if !meta.Deleted.IsZero() {
			line += "!"
		}
		lines = append(lines, line)
	}
	return lines
}

func (r *rig) has(want ...string) error {
	if got := r.stored(); !slices.Equal(got, want) {
		return fmt.Errorf("the store has %q, want %q; warnings: %q", got, want, r.Warnings())
	}
	return nil
}

// want syncs, and checks the store.
func (r *rig) want(want ...string) {
	r.Helper()
	r.sync()
	r.must(r.has(want...))
}

func (r *rig) await(want ...string) {
	r.Helper()
	sandbox.Eventually(r, func() error { return r.has(want...) })
}

func (r *rig) warns(part string) error {
	if warnings := r.Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0], part) {
		return fmt.Errorf("the warnings are %q, want one with %q", warnings, part)
	}
	return nil
}

func (r *rig) workload(name string) api.Workload {
	list, err := r.service.Workloads().List(r.Context(), apiserver.Query{Name: name})
	r.must(err)
	return list.Items[0]
}

func (r *rig) applyByHand(text string) {
	set, err := manifest.Parse("hand", []byte(text), "")
	r.must(err)
	_, err = r.service.Apply(r.Context(), set.Objects, apiserver.ApplyOptions{})
	r.must(err)
}

func pod(name, volume string) string {
	return "---\n{apiVersion: v1, kind: Pod, metadata: {name: " + name + "}, spec: {volumes: [{name: " + volume + ", emptyDir: {}}]}}\n"
}

func claim(size string) string {
	return "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {resources: {requests: {storage: " + size + "}}}}\n"
}

func secret(value string) string {
	return "---\n{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {password: " + value + "}}\n"
}
