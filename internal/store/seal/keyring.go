// Package seal keeps the values of a cluster's secrets encrypted in its store.
//
// A value is sealed with a random sealing key. The store has a copy of that key
// for each node, which only the node's own key opens. Any node that can open a
// sealing key adds the copies for nodes that have joined since.
package seal

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/nodekey"
)

// sealingKey is a stored key. It has a copy under the name of each public key.
// None is ever removed, so it also shows who may know the key.
type sealingKey struct {
	Copies map[string]keyCopy `json:"copies"`
}

type keyCopy struct {
	Node   string `json:"node"`
	Sealed []byte `json:"sealed"`
}

// recipient is a node that is to have every key.
type recipient struct {
	node string
	key  model.PublicKey
}

func nameOf(key model.PublicKey) string { return base64.StdEncoding.EncodeToString(key.Sealing) }

// Keyring is one node's access to the sealing keys. It is safe for concurrent use.
type Keyring struct {
	root, node string

	mu     sync.Mutex
	opened map[string][]byte
}

// NewKeyring returns the keyring of the node on a root.
func NewKeyring(root, node string) *Keyring {
	return &Keyring{root: root, node: node, opened: map[string][]byte{}}
}

// lockedError is why this node cannot open a secret, though the store answers.
type lockedError struct{ error }

// fetch returns a sealing key by its ID.
func (k *Keyring) fetch(ctx context.Context, s store.Store, id string) ([]byte, error) {
	k.mu.Lock()
	key := k.opened[id]
	k.mu.Unlock()
	if key != nil {
		return key, nil
	}
	own, err := nodekey.Read(k.root)
	if err != nil {
		return nil, lockedError{fmt.Errorf("it is sealed, and this node's key cannot be read: %w", err)}
	}
	stored, _, err := store.Read[sealingKey](ctx, s, model.SealingKeysPrefix+id)
	if err != nil {
		return nil, err
	}
	if stored == nil {
		return nil, lockedError{errors.New("the key that it was sealed with is not in the store; apply the secret again")}
	}
	key = stored.open(own, model.SealingKeysPrefix+id)
	if key == nil {
		return nil, lockedError{fmt.Errorf("it is sealed, and node %s has not been given its key yet; start belay on a node that has the key (%s); "+
			"if those roots are lost, put a backup of one's %s in this root and restart belay, or apply the secret again", k.node, stored.holders(), nodekey.File)}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.opened[id] = key
	return key, nil
}

// open returns nil if there is no copy for the node.
func (s *sealingKey) open(own *nodekey.Key, at string) []byte {
	key, err := own.Open(at, s.Copies[nameOf(own.Public())].Sealed)
	if err != nil {
		return nil
	}
	return key
}

func (s *sealingKey) holders() string {
	const most = 5
	nodes := map[string]bool{}
	for _, held := range s.Copies {
		nodes[held.Node] = true
	}
	names := slices.Sorted(maps.Keys(nodes))
	return strings.Join(names[:min(most, len(names))], ", ")
}

// addCopies reports whether any recipient lacked one.
func (s *sealingKey) addCopies(key []byte, at string, recipients map[string]recipient) (added bool) {
	for name, to := range recipients {
		if _, has := s.Copies[name]; has {
			continue
		}
		// One node's unusable public key must not keep the key from the others.
		if sealed, err := nodekey.Seal(to.key, at, key); err == nil {
			s.Copies[name], added = keyCopy{Node: to.node, Sealed: sealed}, true
		}
	}
	return added
}

func (s *sealingKey) onlyFor(recipients map[string]recipient) bool {
	for name := range s.Copies {
		if _, ok := recipients[name]; !ok {
			return false
		}
	}
	return true
}

func recipientsIn(ctx context.Context, s store.Store) (map[string]recipient, error) {
	entries, _, err := s.List(ctx, model.MembersPrefix)
	recipients := map[string]recipient{}
	for _, entry := range entries {
		if member, _ := store.Decode[model.Member](entry); member != nil && member.Key.Sealing != nil {
			recipients[nameOf(member.Key)] = recipient{strings.TrimPrefix(entry.Key, model.MembersPrefix), member.Key}
		}
	}
	return recipients, err
}

// current returns a key to seal with. It makes a new one if this node can open
// none, or if a node that has since been forgotten could open each.
func (k *Keyring) current(ctx context.Context, s store.Store) (id string, key []byte, err error) {
	own, err := nodekey.Read(k.root)
	if err != nil {
		return "", nil, err
	}
	recipients, err := recipientsIn(ctx, s)
	if err != nil {
		return "", nil, err
	}
	recipients[nameOf(own.Public())] = recipient{k.node, own.Public()}
	entries, _, err := s.List(ctx, model.SealingKeysPrefix)
	if err != nil {
		return "", nil, err
	}
	for _, entry := range entries {
		stored, _ := store.Decode[sealingKey](entry)
		if stored == nil || !stored.onlyFor(recipients) {
			continue
		}
		if key := stored.open(own, entry.Key); key != nil {
			return strings.TrimPrefix(entry.Key, model.SealingKeysPrefix), key, nil
		}
	}
	id, key = strings.ToLower(rand.Text()), make([]byte, keySize)
	rand.Read(key)
	made, at := sealingKey{Copies: map[string]keyCopy{}}, model.SealingKeysPrefix+id
	made.addCopies(key, at, recipients)
	_, err = s.Commit(ctx, store.Txn{Put: map[string][]byte{at: model.Encode(made)}})
	return id, key, err
}

// Share gives every node a copy of each key that this one can open.
func (k *Keyring) Share(ctx context.Context, s store.Store) error {
	for {
		err := k.shareOnce(ctx, s)
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func (k *Keyring) shareOnce(ctx context.Context, s store.Store) error {
	entries, _, err := s.List(ctx, model.SealingKeysPrefix)
	if err != nil || len(entries) == 0 {
		return err
	}
	own, keyErr := nodekey.Read(k.root)
	recipients, err := recipientsIn(ctx, s)
	if err := cmp.Or(keyErr, err); err != nil {
		return err
	}
	for _, entry := range entries {
		stored, _ := store.Decode[sealingKey](entry)
		if stored == nil {
			continue
		}
		key := stored.open(own, entry.Key)
		if key == nil {
			continue
		}
		added := stored.addCopies(key, entry.Key, recipients)
		if !added {
			continue
		}
		txn := store.Txn{If: map[string]model.Revision{entry.Key: entry.Revision}, Put: map[string][]byte{entry.Key: model.Encode(stored)}}
		if _, err := s.Commit(ctx, txn); err != nil {
			return err
		}
	}
	return nil
}
