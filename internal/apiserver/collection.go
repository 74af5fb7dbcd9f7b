package apiserver

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// Query picks objects of one kind. An empty field matches all.
type Query struct {
	Namespace, Name string
	// Usage has a list of claims or volumes say how full each is.
	Usage bool
}

func (q Query) matches(ref api.Ref) bool {
	return (q.Namespace == "" || q.Namespace == ref.Namespace) && (q.Name == "" || q.Name == ref.Name)
}

// Collection reads the objects of one kind, with their status.
type Collection[T interface{ Ref(api.Kind) api.Ref }] struct {
	service *Service
	kind    api.Kind
	read    func(reader, Query) ([]T, error)
	status  func(*T) *api.Status
	// volume is set for the kinds that stand for a volume, and show its usage and condition.
	volume func(*T) shownVolume
}

// List returns the objects, sorted. A name that matches none is an error.
func (c Collection[T]) List(ctx context.Context, q Query) (api.List[T], error) {
	if disks, ok := c.service.config.Local.(Disks); ok && c.kind == api.KindWorkload {
		disks.Refresh(ctx)
	}
	r := c.service.reader(ctx)
	list, err := c.list(r, q)
	if err == nil && q.Usage {
		err = c.measure(r, list.Items)
	}
	if err == nil && q.Name != "" && len(list.Items) == 0 {
		if !c.kind.Namespaced() {
			q.Namespace = ""
		}
		err = notFound(api.Ref{Kind: c.kind, Namespace: q.Namespace, Name: q.Name})
	}
	return list, err
}

// Watch sends the list at once and whenever it differs, until ctx ends or
// something fails.
func (c Collection[T]) Watch(ctx context.Context, q Query, send func(api.List[T]) error) error {
	if q.Usage {
		return errUsage
	}
	defer c.service.config.Attend(ctx)()
	in := &interest{waiter: newWaiter()}
	defer c.service.hub.forget(in)
	for last := (api.List[T]{}); ; {
		start := time.Now()
		list, err := c.list(c.service.following(ctx, in), q)
		rest := 4 * time.Since(start)
		if err == nil && !reflect.DeepEqual(list, last) {
			last, err = list, send(list)
		}
		if err != nil {
			return err
		}
		// Resting keeps the watch of a long list from taking a core from the engine.
		select {
		case <-time.After(rest):
		case <-ctx.Done():
		}
		select {
		case <-in.waiter.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c Collection[T]) list(r reader, q Query) (api.List[T], error) {
	if !c.kind.Namespaced() {
		q.Namespace = ""
	}
	if err := checkQuery(c.kind, q); err != nil {
		return api.List[T]{}, err
	}
	var warnings []string
	r.warnings = &warnings
	items, err := c.read(r, q)
	if err == nil {
		err = c.addConditions(r, items)
	}
	if err != nil {
		return api.List[T]{}, err
	}
	slices.SortStableFunc(items, func(a, b T) int {
		x, y := a.Ref(c.kind), b.Ref(c.kind)
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name))
	})
	for i := 0; q.Name == "" && i < len(items); i++ {
		c.status(&items[i]).Events = nil
	}
	warnings = append(warnings, r.config.Local.Warnings()...)
	if r.config.Cluster != nil {
		warnings = append(warnings, r.config.Cluster.UpgradeWarnings()...)
	}
	return listOf(items, warnings...), nil
}

func listOf[T any](items []T, warnings ...string) api.List[T] {
	if items == nil {
		items = []T{}
	}
	return api.List[T]{Items: items, Warnings: warnings}
}

// collect presents each stored object of a kind that a query matches.
func collect[S, T any](r reader, kind api.Kind, q Query, present func(stored[S]) (T, error)) ([]T, error) {
	entries, err := r.candidates(kind, q)
	if err != nil {
		return nil, err
	}
	var items []T
	for _, entry := range entries {
		if ref := refOf(entry.Key); entry.Value == nil || ref.Kind != kind || !q.matches(ref) {
			continue
		}
		found, err := decode[S](entry)
		if err != nil {
			return nil, err
		}
		item, err := present(found)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

func (r reader) candidates(kind api.Kind, q Query) ([]store.Entry, error) {
	switch {
	case q.Name != "" && (q.Namespace != "" || !kind.Namespaced()):
		entry, err := r.get(keyOf(api.Ref{Kind: kind, Namespace: q.Namespace, Name: q.Name}))
		return []store.Entry{entry}, err
	case kind == api.KindNode || kind == api.KindAttachment:
		return r.list(model.NodesPrefix)
	default:
		return r.list(model.Prefix(kind, q.Namespace))
	}
}
