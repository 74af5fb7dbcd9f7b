package driver

import (
	"context"
	"encoding/json"
	"time"
)

// TrashEntry is data that waits in the trash.
type TrashEntry struct {
	// ID is never used again.
	ID string
	// Pool is the ID that its pool has now. The pool may have been at another path before.
	Pool string
	// Record is the Trash of the request that destroyed it.
	Record    json.RawMessage
	Destroyed time.Time
	// Left is how long it will stay.
	Left  time.Duration
	Bytes int64
	// Replaced is set if other data is now where this was.
	Replaced bool
}

// TrashQuery asks about a node's trash.
type TrashQuery struct {
	// Driver and Handle, if set, name a volume that is about to be destroyed. The answer
	// then has NoRoom in place of the entries.
	Driver, Handle string
}

// TrashListing answers a TrashQuery.
type TrashListing struct {
	// Time is how long the node keeps what is destroyed now, and zero if its trash is off.
	Time    time.Duration
	Entries []TrashEntry
	// NoRoom is set if the volume would be deleted at once, because its disk needs the room.
	NoRoom bool
	// Unread says what could not be listed.
	Unread string
}

// TrashKeeper is the driver that answers for all of a node's trash.
type TrashKeeper interface {
	ListTrash(context.Context, TrashQuery) (TrashListing, error)
	// DiscardTrash gives up the entry of an ID. One that is gone already is no error.
	DiscardTrash(ctx context.Context, id string) error
}

// Any node may make these calls to another, and not only the leader. One that lands
// late does no harm, since an ID is never used again.
var (
	ListTrash    = Define(Method{Name: "list trash", ReadOnly: true}, TrashKeeper.ListTrash, NoSubject)
	DiscardTrash = Define(Method{Name: "discard trash", Destroys: true}, NoResult(TrashKeeper.DiscardTrash),
		func(id string) Subject { return Subject{Handle: id} })
)
