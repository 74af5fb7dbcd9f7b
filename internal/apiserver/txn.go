package apiserver

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// txn is one attempt at a change.
type txn struct {
	reader
	store.Txn
	now     time.Time
	changes []api.Change
}

// transact commits what plan asks for, and plans again after each conflict.
func (s *Service) transact(ctx context.Context, dryRun bool, plan func(*txn) error) ([]api.Change, error) {
	for {
		t := &txn{
			reader: s.reader(ctx),
			Txn:    store.Txn{If: map[string]model.Revision{}, Put: map[string][]byte{}},
			now:    s.config.Now().UTC(),
		}
		if err := plan(t); err != nil {
			return nil, err
		}
		if dryRun || len(t.Put) == 0 {
			return t.changes, nil
		}
		switch _, err := s.config.Store.Commit(ctx, t.Txn); {
		case err == nil:
			return t.changes, nil
		case errors.Is(err, store.ErrRefused):
			return nil, classify(ctx, err, api.CodeUnavailable, "nothing was changed")
		case !errors.Is(err, store.ErrConflict):
			return nil, classify(ctx, err, api.CodeUnavailable, "the change may or may not have been stored, and is safe to repeat")
		}
	}
}

// relyOn makes the commit depend on an entry as it was first read.
func (t *txn) relyOn(entry store.Entry) {
	if _, ok := t.If[entry.Key]; !ok {
		t.If[entry.Key] = entry.Revision
	}
}

func (t *txn) write(old store.Entry, value []byte) {
	t.relyOn(old)
	t.Put[old.Key] = value
}

func (t *txn) report(ref api.Ref, action api.Action) {
	t.changes = append(t.changes, api.Change{Ref: ref, Action: action})
}

// editMeta changes what every kind has, and keeps the rest as it is stored.
func (t *txn) editMeta(old stored[api.Meta], edit func(*api.Meta)) error {
	fields, err := decode[map[string]json.RawMessage](old.Entry)
	if err != nil {
		return err
	}
	before, err := decode[map[string]json.RawMessage](store.Entry{Value: encode(old.object)})
	if err != nil {
		return err
	}
	for name := range before.object {
		delete(fields.object, name)
	}
	edit(&old.object)
	if err := json.Unmarshal(encode(old.object), &fields.object); err != nil {
		return err
	}
	t.write(old.Entry, encode(fields.object))
	return nil
}

// encode is given only types that JSON can always hold.
func encode[T any](value T) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}
