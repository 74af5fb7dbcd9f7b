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

// Handler serves the routes of docs/api.md.
//
// A request whose context ends has its connection dropped, so that the client
// tries again with whoever serves the root next.
func (s *Service) Handler() http.Handler {
	all := routes{}
	all.post("apply", maxJSON, s.serveApply, "dryRun")
	all.post("delete", maxJSON, s.serveDelete)
	all.post("manifests/apply", maxManifest, s.serveApplyManifest, "namespace", "file", "dryRun")
	all.post("manifests/delete", maxManifest, s.serveDeleteManifest, "namespace", "file")
	all.post("wait/ready", maxJSON, serveWait(s.WaitReady))
	all.post("wait/gone", maxJSON, serveWait(s.WaitGone))
	all.post("wait/drained", maxJSON, serveWait(s.WaitDrained))
	all.post("volumes/destroy", 0, serveVolume(s.DestroyVolume), "namespace", "name")
	all.post("volumes/forget", 0, serveVolume(s.ForgetVolume), "namespace", "name")
	all.post("volumes/release", 0, serveVolume(s.ReleaseVolume), "namespace", "name")
	all.post("volumes/accept", 0, serveVolume(s.acceptVolume), "namespace", "name")
	all.post("volumes/check", 0, s.serveCheck, "namespace", "name", "repair")
	all.post("nodes/drain", 0, s.serveNode(drainNode), "name")
	all.post("nodes/resume", 0, s.serveNode(resumeNode), "name")
	all.post("nodes/fence", 0, s.serveNode(fenceNode), "name", "by")
	all.post("nodes/forget", 0, s.serveNode(forgetNode), "name")
	all.post("cluster/restored", 0, func(x *exchange) error { return answer(x, struct{}{}, s.Restored(x.r.Context())) })
	all.get("path", s.servePath, "namespace", "workload", "volume")
	s.Workloads().register(all)
	s.Claims().register(all)
	s.Volumes().register(all)
	s.Classes().register(all)
	s.Drivers().register(all)
	s.Secrets().register(all)
	s.ConfigMaps().register(all)
	s.Attachments().register(all)
	s.Nodes().register(all)
	return all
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
		if err = x.read(route); err == nil {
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
		if q.Usage, err = x.flag("usage"); err != nil {
			return err
		}
		if watch {
			return c.Watch(x.r.Context(), q, stream[api.List[T]](x))
		}
		list, err := c.List(x.r.Context(), q)
		return answer(x, list, err)
	}, "namespace", "name", "watch", "usage")
}
