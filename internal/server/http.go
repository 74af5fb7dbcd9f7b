package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
)

const (
	maxBody = 64 << 20
	// patience is how long a client may take to send a body or to take a line.
	patience = time.Minute
)

var statusCodes = map[api.Code]int{
	api.CodeInvalid:     http.StatusBadRequest,
	api.CodeNotFound:    http.StatusNotFound,
	api.CodeConflict:    http.StatusConflict,
	api.CodeNotReady:    http.StatusConflict,
	api.CodeUnavailable: http.StatusServiceUnavailable,
}

// Handler serves these routes. An answer is one line of JSON, or for a wait or
// a watch one line per report. A refusal is the line {"error": api.Error}.
//
//	POST /v1/apply?dryRun=                      api.Objects → list of api.Change
//	POST /v1/delete                             list of api.Ref → list of api.Change
//	POST /v1/wait/{ready,gone,drained}          list of api.Ref → api.Progress…
//	POST /v1/volumes/destroy?namespace=&name=   → list of api.Ref
//	POST /v1/volumes/release?namespace=&name=   → list of api.Ref
//	POST /v1/nodes/{drain,resume,fence,forget}?name=&by=   → api.Ref
//	POST /v1/cluster/restored                   → {}
//	GET  /v1/path?namespace=&workload=&volume=  → api.WorkloadVolumeStatus
//	GET  /v1/KINDS?namespace=&name=&watch=      → list of objects…
//
// A request whose context ends has its connection dropped, so that the client
// tries again with whoever serves the root next.
func (s *Service) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /v1/apply", route(s.serveApply, "dryRun"))
	mux.Handle("POST /v1/delete", route(s.serveDelete))
	mux.Handle("POST /v1/wait/ready", waitRoute(s.WaitReady))
	mux.Handle("POST /v1/wait/gone", waitRoute(s.WaitGone))
	mux.Handle("POST /v1/volumes/destroy", volumeRoute(s.DestroyVolume))
	mux.Handle("POST /v1/volumes/release", volumeRoute(s.ReleaseVolume))
	mux.Handle("POST /v1/wait/drained", waitRoute(s.WaitDrained))
	for _, action := range []NodeAction{Drain, Resume, Fence, Forget} {
		mux.Handle("POST /v1/nodes/"+string(action), route(func(x *exchange) error {
			node, err := s.ChangeNode(x.r.Context(), action, x.query.Get("name"), x.query.Get("by"))
			return answer(x, node, err)
		}, "name", "by"))
	}
	mux.Handle("POST /v1/cluster/restored", route(func(x *exchange) error { return answer(x, struct{}{}, s.Restored(x.r.Context())) }))
	mux.Handle("GET /v1/path", route(s.servePath, "namespace", "workload", "volume"))
	s.Workloads().register(mux)
	s.Claims().register(mux)
	s.Volumes().register(mux)
	s.Classes().register(mux)
	s.Drivers().register(mux)
	s.Secrets().register(mux)
	s.ConfigMaps().register(mux)
	s.Attachments().register(mux)
	s.Nodes().register(mux)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		x := &exchange{w: w, r: r}
		x.fail(refuse(api.CodeInvalid, api.Ref{}, "this belay has no route %s %q; check the method, and that the client is not newer", r.Method, r.URL.Path))
	})
	return mux
}

func (s *Service) serveApply(x *exchange) error {
	dryRun, err := x.flag("dryRun")
	if err != nil {
		return err
	}
	objects, err := receive[api.Objects](x)
	if err != nil {
		return err
	}
	changes, err := s.Apply(x.r.Context(), objects, ApplyOptions{DryRun: dryRun})
	return answer(x, listOf(changes), err)
}

func (s *Service) serveDelete(x *exchange) error {
	refs, err := receive[api.List[api.Ref]](x)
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

func waitRoute(wait func(context.Context, []api.Ref, func(api.Progress) error) error) http.Handler {
	return route(func(x *exchange) error {
		refs, err := receive[api.List[api.Ref]](x)
		if err != nil {
			return err
		}
		return wait(x.r.Context(), refs.Items, stream[api.Progress](x))
	})
}

func volumeRoute(do func(ctx context.Context, namespace, name string) ([]api.Ref, error)) http.Handler {
	return route(func(x *exchange) error {
		refs, err := do(x.r.Context(), x.query.Get("namespace"), x.query.Get("name"))
		return answer(x, listOf(refs), err)
	}, "namespace", "name")
}

func (c Collection[T]) register(mux *http.ServeMux) {
	mux.Handle("GET /v1/"+c.kind.Plural(), route(func(x *exchange) error {
		q := Query{Namespace: x.query.Get("namespace"), Name: x.query.Get("name")}
		watch, err := x.flag("watch")
		if err != nil {
			return err
		}
		if watch {
			return c.Watch(x.r.Context(), q, stream[api.List[T]](x))
		}
		list, err := c.List(x.r.Context(), q)
		return answer(x, list, err)
	}, "namespace", "name", "watch"))
}

// exchange is one request and its answer.
type exchange struct {
	w       http.ResponseWriter
	r       *http.Request
	query   url.Values
	started bool
}

func route(serve func(*exchange) error, parameters ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x := &exchange{w: w, r: r}
		err := x.parseQuery(parameters)
		if err == nil {
			err = serve(x)
		}
		if err != nil {
			x.fail(err)
		}
	})
}

// parseQuery is strict, or a misspelt dryRun would make a real change.
func (x *exchange) parseQuery(parameters []string) (err error) {
	if x.query, err = url.ParseQuery(x.r.URL.RawQuery); err != nil {
		return refuse(api.CodeInvalid, api.Ref{}, "the query cannot be read: %v", err)
	}
	for name, values := range x.query {
		if !slices.Contains(parameters, name) || len(values) > 1 {
			return refuse(api.CodeInvalid, api.Ref{}, "the parameter %q is unknown or repeated; this route takes %s",
				name, cmp.Or(strings.Join(parameters, ", "), "none"))
		}
	}
	return nil
}

func (x *exchange) flag(name string) (bool, error) {
	set, err := strconv.ParseBool(x.query.Get(name))
	if err != nil && x.query.Has(name) {
		return false, refuse(api.CodeInvalid, api.Ref{}, "%s is %q; write true or false", name, x.query.Get(name))
	}
	return set, nil
}

func receive[T any](x *exchange) (value T, err error) {
	// Deadlines only bound slow clients, so a connection that has none will do.
	control := http.NewResponseController(x.w)
	_ = control.SetReadDeadline(time.Now().Add(patience))
	decoder := json.NewDecoder(http.MaxBytesReader(x.w, x.r.Body, maxBody))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&value); err == nil {
		if _, err = decoder.Token(); errors.Is(err, io.EOF) {
			_ = control.SetReadDeadline(time.Time{})
			return value, nil
		}
		err = cmp.Or(err, errors.New("more follows its first value"))
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return value, refuse(api.CodeInvalid, api.Ref{}, "the request is larger than %d MiB; send it in parts", maxBody>>20)
	}
	return value, refuse(api.CodeInvalid, api.Ref{}, "the request's body cannot be read: %v", err)
}

func answer[T any](x *exchange, value T, err error) error {
	if err != nil {
		return err
	}
	return x.writeLine(http.StatusOK, "application/json", encode(value))
}

func stream[T any](x *exchange) func(T) error {
	return func(value T) error {
		if err := x.writeLine(http.StatusOK, "application/x-ndjson", encode(value)); err != nil {
			return err
		}
		return http.NewResponseController(x.w).Flush()
	}
}

func (x *exchange) fail(err error) {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok || x.r.Context().Err() != nil {
		panic(http.ErrAbortHandler)
	}
	line := encode(map[string]*api.Error{"error": refusal})
	// There is nobody left to tell if this fails.
	_ = x.writeLine(cmp.Or(statusCodes[refusal.Code], http.StatusInternalServerError), "application/json", line)
}

func (x *exchange) writeLine(status int, contentType string, line []byte) error {
	_ = http.NewResponseController(x.w).SetWriteDeadline(time.Now().Add(patience))
	if !x.started {
		x.started = true
		x.w.Header().Set("Content-Type", contentType)
		x.w.WriteHeader(status)
	}
	_, err := x.w.Write(append(line, '\n'))
	return err
}
