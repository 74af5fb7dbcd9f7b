// Package store defines the transactional key-value store that holds desired
// state and attachments. It does no I/O itself.
package store

import (
	"context"
	"errors"

	"github.com/belay-storage/belay/internal/core/model"
)

// Entry is a key as one commit left it. Its value is nil if the key is absent
// or was deleted, and is never changed by those who are given it.
type Entry struct {
	Key   string
	Value []byte
	// Revision is the commit that last wrote the key. From Get it is zero for
	// an absent key; in a Batch it is that of the deletion.
	Revision model.Revision
}

// Txn is a set of writes that happen together, or not at all.
type Txn struct {
	// If gives the revision that each key must still have; zero means absent.
	If map[string]model.Revision
	// Put gives each key's new value; nil deletes it.
	Put map[string][]byte
}

// Batch is what a watch delivers: whole commits, in order.
type Batch struct {
	// Reset says that Entries is everything beneath the prefix, and replaces all
	// that came before. A watch's first batch is one.
	Reset    bool
	Revision model.Revision
	Entries  []Entry
}

// Watch says what to follow.
type Watch struct {
	Prefix string
	// ChangesOnly leaves the entries out of Reset batches.
	ChangesOnly bool
}

// The ways in which a commit is known not to have happened. After any other
// error its outcome is unknown, and it may still land.
var (
	// ErrConflict is a condition that did not hold.
	ErrConflict = errors.New("changed meanwhile")
	// ErrRefused wraps the cause of a commit that the store did not attempt, or
	// that it knows to have left no trace.
	ErrRefused = errors.New("the store refused the change")
)

// Store is a linearizable key-value store. Nothing is visible before it is
// durable. A controller is given one whose commits fail once it is not leader.
type Store interface {
	Get(ctx context.Context, key string) (Entry, error)
	// List returns the keys beneath a prefix, sorted, as of one revision.
	List(ctx context.Context, prefix string) ([]Entry, model.Revision, error)
	// Watch calls deliver, from one goroutine, until ctx ends or the store
	// fails. After a gap it delivers a Reset batch. A slow deliver delays no commit.
	Watch(ctx context.Context, watch Watch, deliver func(Batch)) error
	// Commit returns the revision that the written keys now have.
	Commit(ctx context.Context, txn Txn) (model.Revision, error)
}
