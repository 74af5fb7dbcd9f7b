package member

import (
	"context"
	"fmt"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/nodekey"
	"github.com/belay-storage/belay/internal/store/seal"
)

// openKeyring makes the node's key if it has none. Without one it can do all
// that needs no secret, such as a teardown that frees a full disk.
func (m *Member) openKeyring() {
	m.keyring = seal.NewKeyring(m.Path, m.Identity.Node)
	if m.ReadOnly {
		return
	}
	key, err := nodekey.Ensure(m.Path)
	if err != nil {
		m.Findings = append(m.Findings, fmt.Sprintf("this node cannot use secrets until it is restarted with a key: %v", err))
		return
	}
	m.publicKey = key.Public()
}

// sealPlainSecrets finishes a store's rise to sealed secrets, if that is under way.
func (m *Member) sealPlainSecrets(ctx context.Context, s store.Store) error {
	plain, revision, err := store.Read[model.PlainSecrets](ctx, s, model.PlainSecretsKey)
	if err != nil || plain == nil {
		return err
	}
	var next []byte
	if plain.InHistory {
		err = m.awaitCompaction(ctx, revision)
	} else {
		next, err = m.sealAndCompact(ctx, s)
	}
	if err != nil {
		return err
	}
	_, err = s.Commit(ctx, store.Txn{If: map[string]model.Revision{model.PlainSecretsKey: revision}, Put: map[string][]byte{model.PlainSecretsKey: next}})
	if err == nil && next != nil {
		return errLater
	}
	return err
}

// sealAndCompact returns the PlainSecrets that remain, or nil if none do. The
// history belongs to all of etcd's users, so belay drops it only if it is alone.
func (m *Member) sealAndCompact(ctx context.Context, s store.Store) ([]byte, error) {
	if err := m.keyring.SealAll(ctx, s); err != nil {
		return nil, err
	}
	shared, err := m.client.Shared(ctx)
	if err != nil || shared {
		return model.Encode(model.PlainSecrets{InHistory: true}), err
	}
	_, now, err := s.List(ctx, model.PlainSecretsKey)
	if err != nil {
		return nil, err
	}
	if err := m.client.Compact(ctx, now); err != nil {
		return nil, err
	}
	if err := m.client.Defragment(ctx); err != nil {
		m.Log.Warn("earlier values of secrets may still be in etcd's files; run etcdctl defrag", "error", err)
	}
	m.Log.Info("all secrets are sealed, and etcd's history is compacted")
	return nil, nil
}

func (m *Member) awaitCompaction(ctx context.Context, revision model.Revision) error {
	remembers, err := m.client.Remembers(ctx, revision)
	if remembers {
		return errLater
	}
	return err
}
