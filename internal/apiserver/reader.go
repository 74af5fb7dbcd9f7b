package apiserver

import (
	"context"
	"encoding/json"
	"strings"
	"sync"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// reader reads the store and the notes for one request. With an interest, it
// follows all that it reads.
type reader struct {
	*Service
	ctx      context.Context
	interest *interest
	// warnings, in the read of a collection, takes what is missing from it.
	warnings *[]string
	// present asks the cluster at most once.
	present func() (map[string]bool, error)
}

func (s *Service) reader(ctx context.Context) reader {
	return reader{Service: s, ctx: ctx, present: sync.OnceValues(func() (map[string]bool, error) { return s.config.Cluster.Present(ctx) })}
}

// following starts an interest afresh.
func (s *Service) following(ctx context.Context, in *interest) reader {
	s.hub.forget(in)
	r := s.reader(ctx)
	r.interest = in
	return r
}

func (r reader) follow(key string) {
	if r.interest != nil {
		r.hub.follow(r.interest, key)
	}
}

func (r reader) get(key string) (store.Entry, error) {
	r.follow(key)
	entry, err := r.config.Store.Get(r.ctx, key)
	return entry, classify(r.ctx, err, api.CodeUnavailable, "the store cannot be read")
}

func (r reader) list(prefix string) ([]store.Entry, error) {
	r.follow(prefix)
	entries, _, err := r.config.Store.List(r.ctx, prefix)
	return entries, classify(r.ctx, err, api.CodeUnavailable, "the store cannot be read")
}

func (r reader) note(key string) (model.Note, bool) {
	r.follow(key)
	return r.config.Notes.Get(key)
}

// stored is a decoded entry. Its object is zero if the key is absent.
type stored[T any] struct {
	store.Entry
	object T
}

func (s stored[T]) exists() bool { return s.Value != nil }

func decode[T any](entry store.Entry) (stored[T], error) {
	found := stored[T]{Entry: entry}
	if found.exists() {
		if err := json.Unmarshal(entry.Value, &found.object); err != nil {
			return found, refuse(api.CodeUnavailable, api.Ref{}, "the store's key %s cannot be read: %v", entry.Key, err)
		}
	}
	return found, nil
}

func load[T any](r reader, key string) (stored[T], error) {
	entry, err := r.get(key)
	if err != nil {
		return stored[T]{}, err
	}
	return decode[T](entry)
}

func loadAll[T any](r reader, prefix string) ([]stored[T], error) {
	entries, err := r.list(prefix)
	all := make([]stored[T], len(entries))
	for i := 0; i < len(entries) && err == nil; i++ {
		all[i], err = decode[T](entries[i])
	}
	return all, err
}

// keyOf is model.Key, and also knows the kinds that belay alone makes.
func keyOf(ref api.Ref) string {
	switch ref.Kind {
	case api.KindNode:
		return model.NodeKey(ref.Name)
	case api.KindAttachment:
		id, node, _ := strings.Cut(ref.Name, "@")
		return model.AttachmentKey(node, id)
	default:
		return model.Key(ref)
	}
}

// refOf undoes keyOf.
func refOf(key string) api.Ref {
	at := model.Parse(key)
	if at.Kind == api.KindAttachment {
		at.Name += "@" + at.Node
	}
	return at.Ref
}
