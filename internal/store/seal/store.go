package seal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

var secretsPrefix = model.Prefix(api.KindSecret, "")

// sealing is a store whose users read and write secrets as api.Data. A watch
// delivers them as they are stored, which shows their api.Meta.
type sealing struct {
	store.Store
	keyring *Keyring
	// describes is set if a secret that cannot be opened is no error.
	describes bool
}

// ForUse wraps a store for those who need the values. Reading a secret that this
// node cannot open fails.
func (k *Keyring) ForUse(s store.Store) store.Store { return sealing{s, k, false} }

// ForAPI wraps a store for those who list, replace and delete secrets. One that
// this node cannot open has no values, and its status says why.
func (k *Keyring) ForAPI(s store.Store) store.Store { return sealing{s, k, true} }

func (s sealing) Get(ctx context.Context, key string) (store.Entry, error) {
	entry, err := s.Store.Get(ctx, key)
	if err != nil {
		return entry, err
	}
	entry.Value, err = s.open(ctx, entry)
	return entry, err
}

func (s sealing) List(ctx context.Context, prefix string) ([]store.Entry, model.Revision, error) {
	entries, revision, err := s.Store.List(ctx, prefix)
	for i := 0; i < len(entries) && err == nil; i++ {
		entries[i].Value, err = s.open(ctx, entries[i])
	}
	if err != nil {
		return nil, 0, err
	}
	return entries, revision, nil
}

func (s sealing) open(ctx context.Context, entry store.Entry) ([]byte, error) {
	if !strings.HasPrefix(entry.Key, secretsPrefix) {
		return entry.Value, nil
	}
	found, err := store.Decode[secret](entry)
	if found == nil || found.Sealed == nil {
		return entry.Value, err
	}
	var opened []byte
	key, err := s.keyring.fetch(ctx, s.Store, found.Sealed.Key)
	if err == nil {
		opened, err = found.open(entry.Key, key)
	}
	if s.describes && errors.As(err, new(lockedError)) {
		return found.described(err), nil
	}
	return opened, err
}

func (s sealing) Commit(ctx context.Context, txn store.Txn) (model.Revision, error) {
	sealed, err := s.seal(ctx, txn)
	if err != nil {
		return 0, fmt.Errorf("%w: a secret cannot be sealed: %w", store.ErrRefused, err)
	}
	return s.Store.Commit(ctx, sealed)
}

// seal returns the transaction as it is to be stored.
func (s sealing) seal(ctx context.Context, txn store.Txn) (store.Txn, error) {
	var secrets []store.Entry
	for at, value := range txn.Put {
		if value != nil && strings.HasPrefix(at, secretsPrefix) {
			secrets = append(secrets, store.Entry{Key: at, Value: value})
		}
	}
	if len(secrets) == 0 {
		return txn, nil
	}
	cluster, revision, err := store.Read[model.Cluster](ctx, s.Store, model.ClusterKey)
	if err != nil {
		return txn, err
	}
	if cluster == nil || !cluster.Allows(model.SealedSecrets) {
		// Until the format rises, secrets are stored unsealed for older nodes to read. The
		// condition keeps one from being stored so after it has risen.
		conditions := map[string]model.Revision{model.ClusterKey: revision}
		maps.Copy(conditions, txn.If)
		return store.Txn{If: conditions, Put: txn.Put}, nil
	}
	id, key, err := s.keyring.current(ctx, s.Store)
	if err != nil {
		return txn, err
	}
	txn.Put = maps.Clone(txn.Put)
	for _, entry := range secrets {
		next, err := store.Decode[secret](entry)
		if err == nil && next.Sealed == nil {
			next.Sealed, err = next.seal(entry.Key, id, key)
		}
		if err != nil {
			return txn, err
		}
		txn.Put[entry.Key] = next.stored()
	}
	return txn, nil
}

// SealAll seals the secrets that a store held before it allowed model.SealedSecrets.
func (k *Keyring) SealAll(ctx context.Context, s store.Store) error {
	entries, _, err := s.List(ctx, secretsPrefix)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if found, _ := store.Decode[secret](entry); found == nil || found.Sealed != nil {
			continue
		}
		// Whoever has changed it meanwhile has sealed it.
		txn := store.Txn{If: map[string]model.Revision{entry.Key: entry.Revision}, Put: map[string][]byte{entry.Key: entry.Value}}
		if _, err := k.ForUse(s).Commit(ctx, txn); err != nil && !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	return nil
}
