package mounts

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Index finds a few mounts of the process's namespace without reading its whole
// table each time. It keeps a copy, and brings that up to date at each call from
// the events that the kernel has queued. Where [Watch] has no events, concurrent
// calls share a read of the table. It is safe for concurrent use, and starts no
// goroutine between calls.
type Index struct {
	reads  shared[Table]
	others shared[*Scan]

	mu sync.Mutex
	// events is the fanotify descriptor, once copied is set.
	events         int
	copied, failed bool
	buf            []byte
	mounts         []indexed
	position       map[uint64]int // in mounts, by unique ID
}

type indexed struct {
	uniqueID uint64
	Mount
}

// NewIndex returns an index, which makes its copy when it is first used.
func NewIndex() *Index {
	x := &Index{reads: shared[Table]{run: Read, maxWait: time.Second}}
	x.others = shared[*Scan]{maxWait: time.Second, run: func() (*Scan, error) {
		own, err := x.Select(context.Background(), func(m *Mount) bool { return m.Type == "nsfs" || m.Path == "/proc" })
		if err != nil {
			return nil, err
		}
		return scanBeside(own, false)
	}}
	return x
}

// Close drops the copy. Later calls read the table.
func (x *Index) Close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.drop()
}

func (x *Index) drop() {
	if x.copied {
		unix.Close(x.events)
	}
	x.copied, x.failed, x.mounts, x.position = false, true, nil, nil
}

// Select returns the mounts that keep chooses and perhaps others, with all that
// they sit on, as they are now. Keep must not modify or retain its argument.
//
// It is shown each mount as that was when it was attached or last moved. A rename
// raises no event, so Root, Path and Deleted may be out of date there, as may the
// options and the propagation. Device, Type and Source never are.
func (x *Index) Select(ctx context.Context, keep func(*Mount) bool) (Table, error) {
	if table, ok := x.fromCopy(keep); ok {
		return table, nil
	}
	table, err := x.reads.get(ctx)
	return slices.Clone(table), err
}

// Scan is [ScanNamespaces], with the process's own table as from [Index.Select].
// It may leave out the process's own threads, and namespaces that only they are in.
func (x *Index) Scan(ctx context.Context, keep func(*Mount) bool) (*Scan, error) {
	own, ok := x.fromCopy(keep)
	if !ok {
		return ScanNamespaces(ctx)
	}
	others, err := x.others.get(ctx)
	if err != nil {
		return nil, fmt.Errorf("scan mount namespaces: %w", err)
	}
	result := &Scan{Namespaces: slices.Clone(others.Namespaces), Incomplete: others.Incomplete}
	result.Namespaces[0].Self, result.Namespaces[0].Mounts = true, own
	return result, nil
}

func (x *Index) fromCopy(keep func(*Mount) bool) (Table, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.failed {
		return nil, false
	}
	if x.catchUp() != nil {
		x.drop()
		return nil, false
	}
	var chosen []uint64
	for i := range x.mounts {
		if keep(&x.mounts[i].Mount) {
			chosen = append(chosen, x.mounts[i].uniqueID)
		}
	}
	// The table's own text is several times as cheap for each mount.
	if len(chosen) > 64+len(x.mounts)/4 {
		return nil, false
	}
	found := map[uint64]Mount{}
	for i, kept := 0, len(chosen); i < len(chosen); i++ {
		if _, done := found[chosen[i]]; done {
			continue
		}
		switch m, parent, err := statWithParent(chosen[i]); {
		case err == nil:
			found[chosen[i]], chosen = m, append(chosen, parent)
		case i < kept || !errors.Is(err, unix.ENOENT): // one that has just gone may have left a bind
			return nil, false
		}
	}
	table := make(Table, 0, len(found))
	for _, id := range slices.Sorted(maps.Keys(found)) {
		table = append(table, found[id])
	}
	return table, true
}

// catchUp misses no mount whose system call has returned, because the kernel
// queues the event before that.
func (x *Index) catchUp() (err error) {
	stale := !x.copied
	if !x.copied {
		x.events, err = subscribe()
		if err != nil {
			return err
		}
		x.copied, x.buf = true, make([]byte, eventBuffer)
	}
	for {
		ids, lost, err := readEvents(x.events, x.buf)
		if errors.Is(err, unix.EAGAIN) {
			break
		} else if err != nil {
			return err
		}
		stale = stale || lost
		for i := 0; i < len(ids) && !stale; i++ {
			stale, err = x.refresh(ids[i])
			if err != nil {
				return err
			}
		}
	}
	if !stale {
		return nil
	}
	all, err := listmount()
	x.mounts, x.position = make([]indexed, 0, len(all)), make(map[uint64]int, len(all))
	for id, m := range all {
		x.add(id, m)
	}
	return err
}

// refresh reports a mount that has moved: those beneath it raise no events.
func (x *Index) refresh(id uint64) (moved bool, err error) {
	i, known := x.position[id]
	m, err := statmount(id)
	switch {
	case errors.Is(err, unix.ENOENT):
		if known {
			x.remove(id)
		}
		return false, nil
	case err != nil:
		return false, err
	case known:
		return !same(x.mounts[i].Mount, m), nil
	default:
		x.add(id, m)
		return false, nil
	}
}

func (x *Index) add(id uint64, m Mount) {
	x.position[id] = len(x.mounts)
	x.mounts = append(x.mounts, indexed{id, m})
}

func (x *Index) remove(id uint64) {
	i, last := x.position[id], len(x.mounts)-1
	x.mounts[i], x.position[x.mounts[last].uniqueID] = x.mounts[last], i
	x.mounts = slices.Delete(x.mounts, last, last+1)
	delete(x.position, id)
}
