// Package apiserver is belay's API: the operations, as methods of a Service, and
// the HTTP routes to them. It reads and writes only through the store.
//
// Every error of a Service is an *api.Error, or that of the caller's context.
package apiserver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// Notes is what the nodes and the controller say about objects just now.
type Notes interface {
	Get(key string) (model.Note, bool)
	List(prefix string) map[string]model.Note
}

// Local is the node that the service runs on.
type Local interface {
	// Check asks the kernel about a workload's mounts, and updates the
	// workload's note before it returns.
	Check(ctx context.Context, workload api.Ref) error
	// Release tears down mounts that no source explains, and says what to await.
	Release(ctx context.Context, namespace, nameOrPath string) ([]api.Ref, error)
	// Accept expects from now on the filesystems that are at, or beneath, a path.
	// It returns nothing if nothing was ever published from there.
	Accept(ctx context.Context, path string) ([]api.Acceptance, error)
	// Drivers gives the name and status of each built-in driver and each socket.
	Drivers() []api.Driver
	// Warnings says what is wrong with the node or its store as a whole.
	Warnings() []string
}

// Config is what a Service works with.
type Config struct {
	Store store.Store
	Notes Notes
	// Node is Local's name.
	Node  string
	Local Local
	// Cluster is nil on a single host.
	Cluster Cluster
	// FormatAssumed is set if Store stands in for a cluster's that this node has
	// never read, so that a feature may be off although no node is old.
	FormatAssumed bool
	// Attend, if set, is told of each request that waits on Changed, and of its end.
	Attend func(context.Context) (done func())
	// VetPath, if set, refuses a hostPath that this node could not publish.
	VetPath func(path string, propagation api.Propagation) error
	// TrashKeeper, if set, returns the driver that answers for a node's trash, or nil if it has none.
	TrashKeeper func(node string) driver.Driver
	// Log, if set, records what an operator overrides.
	Log *slog.Logger
	// Now defaults to time.Now.
	Now func() time.Time
}

// Service carries out requests. It is safe for concurrent use.
type Service struct {
	config Config
	hub    hub
	// absence is held alone by a request that relies on there being no object
	// of some sort, which no condition on a key can say. Other applies share it.
	absence sync.RWMutex
}

// New returns a service. It starts no goroutine.
func New(config Config) *Service {
	if config.Now == nil {
		config.Now = time.Now
	}
	if config.Attend == nil {
		config.Attend = func(context.Context) func() { return func() {} }
	}
	if config.TrashKeeper == nil {
		config.TrashKeeper = func(string) driver.Driver { return nil }
	}
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	return &Service{config: config, hub: hub{interests: map[string]map[*interest]struct{}{}}}
}

// Changed wakes those who wait on a key, after it has changed in the store or
// in the notes. An empty key wakes all. It never blocks.
func (s *Service) Changed(key string) { s.hub.changed(key) }

func refuse(code api.Code, ref api.Ref, format string, args ...any) *api.Error {
	return &api.Error{Code: code, Ref: ref, Message: fmt.Sprintf(format, args...)}
}

func notFound(ref api.Ref) error {
	return refuse(api.CodeNotFound, ref, "does not exist; `belay get %s` lists those that do", ref.Kind.Plural())
}

// classify gives a code to an error that has none.
func classify(ctx context.Context, err error, code api.Code, doing string) error {
	var refusal *api.Error
	switch {
	case err == nil:
		return nil
	case errors.As(err, &refusal):
		return refusal
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		return refuse(code, api.Ref{}, "%s: %v", doing, err)
	}
}
