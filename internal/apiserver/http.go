package apiserver

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
)

// route is what one path takes, and what serves it.
type route struct {
	method     string
	parameters []string
	// limit is the largest body in bytes, and zero if the route takes none.
	limit int64
	serve func(*exchange) error
}

// routes is keyed by path.
type routes map[string]route

func (all routes) get(path string, serve func(*exchange) error, parameters ...string) {
	all["/v1/"+path] = route{http.MethodGet, parameters, 0, serve}
}

func (all routes) post(path string, limit int64, serve func(*exchange) error, parameters ...string) {
	all["/v1/"+path] = route{http.MethodPost, parameters, limit, serve}
}

func (all routes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := begin(w, r)
	var err error
	switch route, known := all[r.URL.Path]; {
	case !known:
		err = x.invalid(http.StatusNotFound, "this belay has no route %.64q; it has %s", r.URL.Path, all)
	case r.Method != route.method:
		w.Header().Set("Allow", route.method)
		err = x.invalid(http.StatusMethodNotAllowed, "%s takes the method %s, not %.64q", r.URL.Path, route.method, r.Method)
	default:
		err = x.read(route)
		if err == nil {
			err = route.serve(x)
		}
	}
	if err != nil {
		x.fail(err)
	}
}

func (all routes) String() string {
	var names []string
	for _, path := range slices.Sorted(maps.Keys(all)) {
		names = append(names, fmt.Sprint(all[path].method, " ", path))
	}
	return strings.Join(names, ", ")
}

func (s *Service) serveApply(x *exchange) error {
	dryRun, err := x.flag("dryRun")
	if err != nil {
		return err
	}
	objects, err := decodeBody[api.Objects](x.body)
	if err != nil {
		return err
	}
	changes, err := s.Apply(x.r.Context(), objects, ApplyOptions{DryRun: dryRun})
	return answer(x, listOf(changes), err)
}

func (s *Service) serveDelete(x *exchange) error {
	refs, err := decodeBody[api.List[api.Ref]](x.body)
	if err != nil {
		return err
	}
	changes, err := s.Delete(x.r.Context(), refs.Items...)
	return answer(x, listOf(changes), err)
}

func (s *Service) servePath(x *exchange) error {
	workload := api.Ref{Namespace: x.query.Get("namespace"), Name: x.query.Get("workload")}
	volume, err := s.Path(x.r.Context(), workload, x.query.Get("volume"))
	return answer(x, volume, err)
}

func (s *Service) serveNode(action nodeAction) func(*exchange) error {
	return func(x *exchange) error {
		node, err := s.changeNode(x.r.Context(), action, x.query.Get("name"), x.query.Get("by"))
		return answer(x, node, err)
	}
}

func serveWait(wait func(context.Context, []api.Ref, func(api.Progress) error) error) func(*exchange) error {
	return func(x *exchange) error {
		refs, err := decodeBody[api.List[api.Ref]](x.body)
		if err != nil {
			return err
		}
		return wait(x.r.Context(), refs.Items, stream[api.Progress](x))
	}
}

func serveVolume[T any](do func(ctx context.Context, namespace, name string) ([]T, error)) func(*exchange) error {
	return func(x *exchange) error {
		items, err := do(x.r.Context(), x.query.Get("namespace"), x.query.Get("name"))
		return answer(x, listOf(items), err)
	}
}

func (c Collection[T]) register(all routes) {
	all.get(c.kind.Plural(), func(x *exchange) error {
		q := Query{Namespace: x.query.Get("namespace"), Name: x.query.Get("name")}
		watch, err := x.flag("watch")
		if err != nil {
			return err
		}
		q.Usage, err = x.flag("usage")
		if err != nil {
			return err
		}
		if watch {
			return c.Watch(x.r.Context(), q, stream[api.List[T]](x))
		}
		list, err := c.List(x.r.Context(), q)
		return answer(x, list, err)
	}, "namespace", "name", "watch", "usage")
}
