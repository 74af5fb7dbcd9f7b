package store

import (
	"context"
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// Decode reads an entry. It returns nil for an absent key.
func Decode[T any](entry Entry) (*T, error) { return model.Decode[T](entry.Key, entry.Value) }

// Read fetches a key. It returns nil if the key is absent.
func Read[T any](ctx context.Context, from Store, key string) (*T, model.Revision, error) {
	entry, err := from.Get(ctx, key)
	if err != nil {
		return nil, 0, err
	}
	object, err := Decode[T](entry)
	return object, entry.Revision, err
}

// ReadSecrets fetches the credentials for one call. Nothing keeps them, and a
// zero ref gives none.
func ReadSecrets(ctx context.Context, from Store, ref api.Ref) (model.Secrets, error) {
	if ref.Name == "" {
		return nil, nil
	}
	ref.Kind = api.KindSecret
	secret, _, err := Read[api.Data](ctx, from, model.Key(ref))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", ref, err)
	}
	if secret == nil {
		return nil, fmt.Errorf("%s does not exist; apply it", ref)
	}
	secrets := make(model.Secrets, len(secret.Values))
	for key, value := range secret.Values {
		secrets[key] = string(value)
	}
	return secrets, nil
}
