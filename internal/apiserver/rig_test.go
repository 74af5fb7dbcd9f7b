package apiserver_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/local/memory"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const node = "here"

// rig is a service behind a socket. Its test plays the controller and the node.
type rig struct {
	testing.TB
	*client.Client
	root    string
	service *apiserver.Service
	http    *http.Server
	store   *spyStore
	board   *status.Board
	local   *local
}

type spyStore struct {
	store.Store
	changed      func(key string)
	gets, lists  atomic.Int64
	beforeCommit atomic.Pointer[func() error]
}

func (s *spyStore) Get(ctx context.Context, key string) (store.Entry, error) {
	s.gets.Add(1)
	return s.Store.Get(ctx, key)
}

func (s *spyStore) List(ctx context.Context, prefix string) ([]store.Entry, model.Revision, error) {
	s.lists.Add(1)
	return s.Store.List(ctx, prefix)
}

func (s *spyStore) Commit(ctx context.Context, txn store.Txn) (model.Revision, error) {
	if hook := s.beforeCommit.Swap(nil); hook != nil {
		if err := (*hook)(); err != nil {
			return 0, err
		}
	}
	revision, err := s.Store.Commit(ctx, txn)
	for key := range txn.Put {
		s.changed(key)
	}
	return revision, err
}

type local struct {
	check    func(api.Ref) error
	drivers  []api.Driver
	warnings []string
}

func (l *local) Check(_ context.Context, workload api.Ref) error { return l.check(workload) }
func (l *local) Drivers() []api.Driver                           { return l.drivers }
func (l *local) Warnings() []string                              { return l.warnings }

func (l *local) Accept(context.Context, string) ([]api.Acceptance, error) { return nil, nil }

func (l *local) Release(_ context.Context, namespace, name string) ([]api.Ref, error) {
	return []api.Ref{{Kind: api.KindWorkload, Namespace: namespace, Name: name}}, nil
}

func newRig(t testing.TB) *rig {
	r := &rig{TB: t, root: sandbox.Dir(t), local: &local{check: func(api.Ref) error { return nil }}}
	changed := func(key string) { r.service.Changed(key) }
	r.store = &spyStore{Store: memory.New(), changed: changed}
	r.board = status.NewBoard(slog.New(slog.DiscardHandler), changed)
	r.service = apiserver.New(apiserver.Config{Store: r.store, Notes: r.board, Node: node, Local: r.local})
	listener, err := net.Listen("unix", filepath.Join(r.root, layout.Socket))
	r.must(err)
	r.http = &http.Server{Handler: r.service.Handler()}
	go func() { _ = r.http.Serve(listener) }()
	t.Cleanup(func() { r.http.Close() })
	r.Client = client.New(r.root)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func (r *rig) refused(err error, code api.Code, words string) {
	r.Helper()
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != code || !strings.Contains(err.Error(), words) {
		r.Fatalf("got %#v, want %s with %q", err, code, words)
	}
}

// inert also wants a refusal to have written nothing.
func (r *rig) inert(code api.Code, words string, request func() error) {
	r.Helper()
	before := r.revision()
	r.refused(request(), code, words)
	equal(r, r.revision(), before)
}

func (r *rig) applyRefused(objects api.Objects, code api.Code, words string) {
	r.Helper()
	r.inert(code, words, func() error { return errOf(r.Apply(r.Context(), objects, client.ApplyOptions{})) })
}

func errOf[T any](_ T, err error) error { return err }

func (r *rig) revision() model.Revision {
	revision, err := r.store.Store.Commit(r.Context(), store.Txn{})
	r.must(err)
	return revision
}

// actions returns a check on the result of a request.
func (r *rig) actions(want ...api.Action) func([]api.Change, error) {
	return func(changes []api.Change, err error) {
		r.Helper()
		r.must(err)
		for i := range want {
			equal(r, changes[i].Action, want[i])
		}
	}
}

func (r *rig) apply(objects api.Objects, want ...api.Action) {
	r.Helper()
	r.actions(want...)(r.Apply(r.Context(), objects, client.ApplyOptions{}))
}

func (r *rig) mark(refs ...api.Ref) {
	r.Helper()
	r.actions(api.Marked)(r.Delete(r.Context(), refs...))
}

func read[T any](r *rig, ref api.Ref) (object T) {
	r.Helper()
	entry, err := r.store.Store.Get(r.Context(), model.Key(ref))
	r.must(errors.Join(err, json.Unmarshal(entry.Value, &object)))
	return object
}

func write[T any](r *rig, key string, object T) {
	value, err := json.Marshal(object)
	r.must(errors.Join(err, errOf(r.store.Commit(r.Context(), store.Txn{Put: map[string][]byte{key: value}}))))
}

func (r *rig) remove(ref api.Ref) {
	r.must(errOf(r.store.Commit(r.Context(), store.Txn{Put: map[string][]byte{model.Key(ref): nil}})))
}

// bind gives a claim a provisioned volume.
func (r *rig) bind(claim api.Ref, name string) {
	write(r, model.Key(volumeRef(name)), provisioned(name, claim))
	stored := read[model.Claim](r, claim)
	stored.Volume = name
	write(r, model.Key(claim), stored)
}

func provisioned(name string, claim api.Ref) model.Volume {
	return model.Volume{
		Meta: api.Meta{Name: name}, Claim: claim,
		Spec: api.VolumeSpec{Class: api.ClassDir, Size: 7, CSI: &api.CSI{Driver: api.ClassDir, Handle: name}},
	}
}

// controllerSays files a note that is as new as the store.
func (r *rig) controllerSays(key string, s api.Status, volumes ...model.VolumeNote) {
	r.board.Set(key, model.Note{Status: s, Revision: r.revision(), Volumes: volumes}, time.Now())
}

func (r *rig) nodeSays(workload api.Ref, volumes ...model.VolumeNote) {
	r.board.Set(model.AssignmentKey(node, workload), model.Note{UID: read[api.Meta](r, workload).UID, Volumes: volumes}, time.Now())
}

func (r *rig) nodeFinds(workload api.Ref, volumes ...model.VolumeNote) {
	note := model.Note{Status: api.Status{State: api.StateUnknown, Reason: "no source"}, UID: "old", Volumes: volumes}
	r.board.Set(model.AssignmentKey(node, workload), note, time.Now())
}

func at(step api.Step, reason string) model.VolumeNote {
	return model.VolumeNote{ID: "id", WorkloadVolumeStatus: api.WorkloadVolumeStatus{Name: "data", Step: step, Reason: reason, Path: "/mount"}}
}

func named(kind api.Kind, name string) api.Ref {
	return api.Ref{Kind: kind, Namespace: api.DefaultNamespace, Name: name}
}

func volumeRef(name string) api.Ref { return api.Ref{Kind: api.KindVolume, Name: name} }

var (
	web    = named(api.KindWorkload, "web")
	db     = named(api.KindClaim, "db")
	secret = named(api.KindSecret, "login")
)

func workloadWith(name string, volume api.WorkloadVolume) api.Objects {
	volume.Name = "data"
	return api.Objects{Workloads: []api.Workload{{Meta: api.Meta{Name: name}, Spec: api.WorkloadSpec{Volumes: []api.WorkloadVolume{volume}}}}}
}

func userOfDB(name string) api.Objects { return workloadWith(name, api.WorkloadVolume{Claim: db.Name}) }

func claimDB(spec api.ClaimSpec) api.Objects {
	return api.Objects{Claims: []api.Claim{{Meta: api.Meta{Name: db.Name}, Spec: spec}}}
}

func secretWith(value string) api.Objects {
	return api.Objects{Secrets: []api.Data{{Meta: api.Meta{Name: secret.Name}, Values: map[string][]byte{"password": []byte(value)}}}}
}

func one[T any](r *rig, c client.Collection[T], name string) T {
	r.Helper()
	list, err := c.List(r.Context(), client.Query{Namespace: api.DefaultNamespace, Name: name})
	r.must(err)
	equal(r, len(list.Items), 1)
	return list.Items[0]
}
