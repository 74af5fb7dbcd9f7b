package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

const (
	maxRequest = 64 << 10
	// clientTimeout is how long a caller may take to send a request, or to read its answer.
	clientTimeout = 10 * time.Second
)

type request struct {
	Name, ID string
	Opts     map[string]string
	caller   caller
	// empty is set if the request had no body.
	empty bool
}

type answer struct {
	Implements   []string      `json:",omitempty"`
	Capabilities *capabilities `json:",omitempty"`
	Mountpoint   string        `json:",omitempty"`
	Volume       *volume       `json:",omitempty"`
	Volumes      []volume      `json:",omitzero"`
	Err          string        `json:",omitempty"`
}

type capabilities struct{ Scope string }

type volume struct {
	Name       string
	Mountpoint string            `json:",omitempty"`
	CreatedAt  string            `json:",omitempty"`
	Status     map[string]string `json:",omitempty"`
}

type call func(context.Context, request) (answer, error)

func always(a answer) call {
	return func(context.Context, request) (answer, error) { return a, nil }
}

// named refuses a name that no claim can have, before it is used in a path.
func named(next call) call {
	return func(ctx context.Context, r request) (answer, error) {
		if r.empty {
			// Docker repeats a lost call without its body. It would take an error to mean
			// that there is no such volume, but a lost connection only fails its command.
			panic(http.ErrAbortHandler)
		}
		if refusal := (*api.Error)(nil); errors.As(validate.Ref(claimRef(r.Name)), &refusal) {
			return answer{}, errors.New("volume name " + refusal.Message)
		}
		a, err := next(ctx, r)
		if err != nil {
			err = fmt.Errorf("volume %s: %w", r.Name, err)
		}
		return a, err
	}
}

func (p *plugin) newServer() *http.Server {
	calls := map[string]call{
		"/Plugin.Activate":           always(answer{Implements: []string{"VolumeDriver"}}),
		"/VolumeDriver.Capabilities": always(answer{Capabilities: &capabilities{Scope: "local"}}),
		"/VolumeDriver.Create":       named(p.create),
		"/VolumeDriver.Remove":       named(p.remove),
		"/VolumeDriver.Mount":        named(p.mount),
		"/VolumeDriver.Unmount":      named(p.unmount),
		"/VolumeDriver.Path":         named(p.path),
		"/VolumeDriver.Get":          named(p.get),
		"/VolumeDriver.List":         p.list,
	}
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if c := calls[r.URL.Path]; c != nil && r.Method == http.MethodPost {
				p.serve(w, r, c)
				return
			}
			reply(w, http.StatusNotFound, answer{Err: fmt.Sprintf(
				"%.16s %.64q is not a call of a volume plugin; POST to /Plugin.Activate or /VolumeDriver.NAME", r.Method, r.URL.Path)})
		}),
		ConnContext:    noteCaller,
		ReadTimeout:    clientTimeout,
		MaxHeaderBytes: maxRequest,
		ErrorLog:       slog.NewLogLogger(p.Log.Handler(), slog.LevelDebug),
	}
}

func (p *plugin) serve(w http.ResponseWriter, r *http.Request, c call) {
	var a answer
	asked, err := readRequest(w, r)
	if err == nil {
		a, err = c(r.Context(), asked)
	}
	if err == nil {
		reply(w, http.StatusOK, a)
		return
	}
	if p.ctx.Err() != nil && !errors.Is(err, errNoSuchVolume) {
		err = fmt.Errorf("belay is stopping, so try again once it has started: %w", err)
	}
	// Podman takes any 200 for success.
	p.Log.Debug("a call of the volume plugin failed", "call", r.URL.Path, "error", err)
	reply(w, http.StatusInternalServerError, answer{Err: err.Error()})
}

func readRequest(w http.ResponseWriter, r *http.Request) (asked request, err error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if errors.Is(err, io.ErrUnexpectedEOF) {
		body, err = nil, nil // a part of a call says no more than none
	}
	asked.caller, asked.empty = callerOf(r), len(body) == 0
	if err == nil && !asked.empty {
		err = json.Unmarshal(body, &asked)
	}
	if err != nil {
		return asked, fmt.Errorf("the request cannot be read: %w; send a JSON object of at most %d bytes", err, maxRequest)
	}
	return asked, nil
}

func reply(w http.ResponseWriter, status int, a answer) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(clientTimeout))
	w.Header().Set("Content-Type", "application/vnd.docker.plugins.v1+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(a) // the caller may have gone
}
