package apiserver

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/scrub"
)

const (
	maxJSON     = 64 << 20
	maxManifest = 4 << 20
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

// exchange is one request and its answer.
type exchange struct {
	w     http.ResponseWriter
	r     *http.Request
	query url.Values
	body  []byte
	// status, if set, is that of a refusal, in place of the one for its code.
	status  int
	started bool
}

// begin limits the wait for a body on every route, since net/http reads one
// that the handler has left before it sends a refusal.
func begin(w http.ResponseWriter, r *http.Request) *exchange {
	// Deadlines only bound slow clients, so a connection that has none will do.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(patience))
	return &exchange{w: w, r: r}
}

// invalid refuses a request for which HTTP has a more exact status than 400.
func (x *exchange) invalid(status int, format string, args ...any) error {
	x.status = status
	return refuse(api.CodeInvalid, api.Ref{}, format, args...)
}

// read is strict. Otherwise a misspelt dryRun would make a real change, and a
// name sent in the body of a drain would drain this node.
func (x *exchange) read(route route) (err error) {
	accepted := cmp.Or(strings.Join(route.parameters, ", "), "none")
	x.body, err = io.ReadAll(http.MaxBytesReader(x.w, x.r.Body, route.limit))
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge && route.limit == 0:
		return refuse(api.CodeInvalid, api.Ref{}, "%s takes no body; in its query it takes %s", x.r.URL.Path, accepted)
	case tooLarge:
		return x.invalid(http.StatusRequestEntityTooLarge, "the request is larger than %d MiB; send it in parts", route.limit>>20)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return err
	case err != nil:
		return refuse(api.CodeInvalid, api.Ref{}, "the request's body cannot be read: %v", err)
	}
	_ = http.NewResponseController(x.w).SetReadDeadline(time.Time{})
	x.query, err = url.ParseQuery(x.r.URL.RawQuery)
	if err != nil {
		return refuse(api.CodeInvalid, api.Ref{}, "the query %.64q cannot be read: %v", x.r.URL.RawQuery, err)
	}
	for _, name := range slices.Sorted(maps.Keys(x.query)) {
		switch {
		case !slices.Contains(route.parameters, name):
			return refuse(api.CodeInvalid, api.Ref{}, "the parameter %.64q is unknown; this route takes %s", name, accepted)
		case len(x.query[name]) > 1:
			return refuse(api.CodeInvalid, api.Ref{}, "the parameter %q is repeated; give it once", name)
		}
	}
	return nil
}

func (x *exchange) flag(name string) (bool, error) {
	set, err := strconv.ParseBool(x.query.Get(name))
	if err != nil && x.query.Has(name) {
		return false, refuse(api.CodeInvalid, api.Ref{}, "%s is %.64q; write true or false", name, x.query.Get(name))
	}
	return set, nil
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
	shown := *refusal
	shown.Message = scrub.Text(shown.Message)
	line := encode(map[string]api.Error{"error": shown})
	// There is nobody left to tell if this fails.
	_ = x.writeLine(cmp.Or(x.status, statusCodes[refusal.Code], http.StatusInternalServerError), "application/json", line)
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
