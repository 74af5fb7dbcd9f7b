// Package treewalk visits a directory tree by descriptor, on several cores and
// to any depth. It crosses no mount, follows no symlink and never opens "..".
package treewalk

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxVisits bounds the visits to one name, so that a process that keeps
// writing to a directory cannot hold a walk for ever.
const maxVisits = 32

// Dir is a directory of the walk, with a visitor's state for it.
type Dir[S any] struct {
	Parent *Dir[S]
	Name   string
	State  S
}

// Path returns the path of one of the directory's entries, for messages. The
// name of the walk's base is its prefix, as it stands.
func (d *Dir[S]) Path(name string) string {
	names := []string{name}
	for ; d.Parent != nil; d = d.Parent {
		names = append(names, d.Name)
	}
	slices.Reverse(names)
	return d.Name + strings.Join(names, "/")
}

// Visitor is what a walk does. Its methods are called concurrently, each with
// a descriptor of the directory that holds the entry. An entry that has
// vanished is no failure.
type Visitor[S any] interface {
	// Open opens what may be a directory, by way of OpenDir.
	Open(at int, dir *Dir[S]) (int, error)
	// File visits anything but a directory. It returns EISDIR if that is
	// what the name has become.
	File(at int, parent *Dir[S], name string) error
	// Leave follows the visits to all of a directory's entries. It returns
	// ENOTEMPTY or ENOTDIR to have the name visited again.
	Leave(at int, dir *Dir[S]) error
	// Fail is told of every other error.
	Fail(parent *Dir[S], name string, err error)
}

// Walk visits the entry name of base, which is open as at, and all beneath it.
// It stops early once ctx is done.
func Walk[S any](ctx context.Context, at int, base *Dir[S], name string, visitor Visitor[S]) {
	w := &walk[S]{ctx: ctx, visitor: visitor}
	defer w.workers.stop()
	w.from(at).visit(base, name)
}

type walk[S any] struct {
	ctx     context.Context
	visitor Visitor[S]
	workers workerPool
	lanes   lanes
	seen    int
}

// walker is one goroutine's way down the tree.
type walker[S any] struct {
	*walk[S]
	trail trail
	lane  *lane
}

func (w *walk[S]) from(at int) *walker[S] {
	return &walker[S]{walk: w, trail: newTrail(at)}
}

// visit handles an entry of parent, the directory at the end of the trail.
func (w *walker[S]) visit(parent *Dir[S], name string) {
	dir := &Dir[S]{Parent: parent, Name: name}
	var err error
	for range maxVisits {
		if w.ctx.Err() != nil {
			return
		}
		err = w.visitOnce(dir)
		if !changed(err) {
			break
		}
	}
	w.report(parent, name, err)
}

func changed(err error) bool {
	return errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EISDIR)
}

func (w *walk[S]) report(parent *Dir[S], name string, err error) {
	if err != nil && !errors.Is(err, unix.ENOENT) {
		w.visitor.Fail(parent, name, err)
	}
}

func (w *walker[S]) visitOnce(dir *Dir[S]) error {
	at, err := w.trail.end()
	if err != nil {
		return err
	}
	fd, err := w.visitor.Open(at, dir)
	if errors.Is(err, unix.ENOTDIR) {
		return w.visitor.File(at, dir.Parent, dir.Name)
	}
	if err != nil {
		return err
	}
	w.trail.push(dir.Name, fd)
	subdirs, err := w.visitFiles(fd, dir)
	w.report(dir.Parent, dir.Name, err)
	if len(subdirs) > 0 {
		w.visitSubdirs(dir, w.lanes.queue(subdirs))
	}
	w.trail.pop()
	at, err = w.trail.end()
	if err != nil {
		return err
	}
	return w.visitor.Leave(at, dir)
}

// visitFiles reads a directory to its end before any descent, so that the
// trail is free to close it. It returns the entries that may be directories.
func (w *walker[S]) visitFiles(fd int, dir *Dir[S]) (subdirs []entry, err error) {
	list := newListing(fd)
	defer list.release()
	for more := true; more && w.ctx.Err() == nil; {
		more, err = list.next()
		if err != nil {
			break
		}
		w.count(fd, len(list.files)+len(list.subdirs))
		if len(list.files) > 0 {
			w.visitBatch(fd, dir, list.files)
		}
	}
	slices.SortFunc(list.subdirs, byInode)
	return list.subdirs, err
}

// count starts the workers once the tree proves large enough. Until then there is one
// goroutine, so this needs no lock.
func (w *walk[S]) count(fd, entries int) {
	if w.workers.started() {
		return
	}
	w.seen += entries
	if w.seen >= entriesBeforeWorkers {
		w.lanes = findLanes(fd)
		w.workers.start()
	}
}

func (w *walker[S]) visitBatch(fd int, dir *Dir[S], files []entry) {
	if lane := w.lanes.of(files[0].inode); lane != nil {
		w.changeLane(lane)
		lane.files.Lock()
		defer lane.files.Unlock()
		w.visitShare(fd, dir, files)
		return
	}
	var taken atomic.Int64
	takeShare := func() []entry {
		start := min(int(taken.Add(filesPerShare))-filesPerShare, len(files))
		return files[start:min(start+filesPerShare, len(files))]
	}
	var group group
	for share := takeShare(); len(share) > 0; share = takeShare() {
		if int(taken.Load()) < len(files) && w.workers.hasRoom() {
			w.workers.offer(&group, func() {
				for share := takeShare(); len(share) > 0; share = takeShare() {
					w.visitShare(fd, dir, share)
				}
			})
		}
		w.visitShare(fd, dir, share)
	}
	w.workers.wait(&group)
}

func (w *walk[S]) visitShare(fd int, dir *Dir[S], files []entry) {
	for _, file := range files {
		if w.ctx.Err() != nil {
			return
		}
		// A name that has become a directory is left for the next visit.
		if err := w.visitor.File(fd, dir, file.name); !errors.Is(err, unix.EISDIR) {
			w.report(dir, file.name, err)
		}
	}
}

func (w *walker[S]) changeLane(to *lane) {
	if w.lane != nil {
		w.lane.walkers.Add(-1)
	}
	w.lane = to
	if to != nil {
		to.walkers.Add(1)
	}
}

// visitSubdirs works through a queue, and has any idle goroutine join in.
func (w *walker[S]) visitSubdirs(dir *Dir[S], queue *queue) {
	var group group
	for next, ok := queue.take(w.lane); ok; next, ok = queue.take(w.lane) {
		if w.workers.hasRoom() && !queue.isEmpty() {
			w.invite(&group, dir, queue)
		}
		w.visit(dir, next.name)
	}
	if group.handed > 0 {
		w.changeLane(nil)
		w.workers.wait(&group)
	}
}

// invite lets an idle worker share the queue, and gives it a descriptor of its own.
func (w *walker[S]) invite(group *group, dir *Dir[S], queue *queue) {
	at, err := w.trail.end()
	if err != nil {
		return
	}
	at, err = unix.FcntlInt(uintptr(at), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return
	}
	taken := w.workers.offer(group, func() {
		defer unix.Close(at)
		helper := w.from(at)
		defer helper.changeLane(nil)
		helper.visitSubdirs(dir, queue)
	})
	if !taken {
		unix.Close(at)
	}
}
