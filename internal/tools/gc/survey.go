package gc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/treewalk"
	"github.com/belay-storage/belay/mounts"
)

type surveyDir = treewalk.Dir[struct{ inRoot bool }]

// survey is what a walk finds in a sandbox, without entering a mount.
type survey struct {
	// newest is when anything in the sandbox last changed.
	newest time.Time
	bytes  int64
	// Each entry of these lists rules out collecting the sandbox as it is.
	roots, sockets, unreadable, mounts []Kept
}

// obstacles returns what keeps the sandbox, whether or not its mounts are unmounted.
func (s survey) obstacles() []Kept { return slices.Concat(s.roots, s.sockets, s.unreadable) }

// surveyor is the visitor that fills a survey.
type surveyor struct {
	// enough is called to end the walk at an entry that is newer than cutoff, unless cutoff is
	// zero.
	cutoff time.Time
	enough func()
	// started is when the run began.
	started time.Time
	steps   *atomic.Int64

	mu sync.Mutex
	survey
	// links counts the names seen of each file that has several.
	links map[uint64]uint64
}

// survey stops at the first entry that has not expired.
func (t *task) survey(ctx context.Context, at int, prefix, name string) survey {
	return t.surveyUntil(ctx, at, prefix, name, t.expiry())
}

func (t *task) surveyUntil(ctx context.Context, at int, prefix, name string, cutoff time.Time) survey {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &surveyor{cutoff: cutoff, enough: cancel, started: t.started, steps: &t.steps, links: map[uint64]uint64{}}
	treewalk.Walk(ctx, at, &surveyDir{Name: prefix}, name, s)
	return s.survey
}

// pathOf leaves out the "." by which the survey of a mount starts.
func pathOf(parent *surveyDir, name string) string {
	return strings.TrimSuffix(strings.ReplaceAll(parent.Path(name), "/./", "/"), "/.")
}

func (s *surveyor) Open(at int, dir *surveyDir) (int, error) {
	fd, err := treewalk.OpenDir(at, dir.Name)
	if err != nil {
		return fd, err
	}
	if _, err := s.measure(fd, dir.Parent); err != nil {
		unix.Close(fd)
		return -1, err
	}
	dir.State.inRoot = dir.Parent.State.inRoot
	if dir.State.inRoot {
		return fd, nil
	}
	if err := inspect(fd, dir.Name); err != nil {
		dir.State.inRoot = true
		s.note(&s.roots, err.keep(pathOf(dir.Parent, dir.Name)))
	}
	return fd, nil
}

// File opens the entry, since a stat by name would reach a file bound over it.
func (s *surveyor) File(at int, parent *surveyDir, name string) error {
	fd, err := treewalk.OpenPath(at, name)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	kind, err := s.measure(fd, parent)
	if err != nil || kind != unix.S_IFSOCK || parent.State.inRoot {
		return err
	}
	bound, err := isBound(fd)
	if bound {
		s.note(&s.sockets, keep(pathOf(parent, name), InUse, mounts.Process{}, `a process listens on this socket; "ss -xap" names it`))
	}
	return err
}

// isBound reports whether a process has the socket, in any network namespace. The
// server notices nothing: one that takes connections is of the wrong type for a
// datagram socket, and one that takes datagrams is sent none.
func isBound(socket int) (bool, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	err = unix.Connect(fd, &unix.SockaddrUnix{Name: treewalk.ProcPath(socket)})
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return false, nil
	// EPERM comes from a datagram socket that is connected to another.
	case err == nil, errors.Is(err, unix.EPROTOTYPE), errors.Is(err, unix.EPERM):
		return true, nil
	default:
		return false, err
	}
}

func (s *surveyor) Leave(int, *surveyDir) error { return nil }

func (s *surveyor) Fail(parent *surveyDir, name string, err error) {
	if errors.Is(err, unix.EXDEV) {
		s.note(&s.mounts, keepMounted(pathOf(parent, name)))
	} else {
		s.note(&s.unreadable, keepFailed(pathOf(parent, name), fmt.Errorf("cannot tell whether it is still used: %w", err)))
	}
}

func (s *surveyor) note(list *[]Kept, kept Kept) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*list = append(*list, kept)
}

// measure adds an entry's age and size to the survey, and returns its type.
func (s *surveyor) measure(fd int, parent *surveyDir) (kind uint16, err error) {
	var stat unix.Statx_t
	const mask = unix.STATX_TYPE | unix.STATX_MTIME | unix.STATX_CTIME | unix.STATX_BLOCKS | unix.STATX_NLINK | unix.STATX_INO
	if err := treewalk.Retry(func() error { return unix.Statx(fd, "", unix.AT_EMPTY_PATH, mask, &stat) }); err != nil {
		return 0, err
	}
	kind = stat.Mode & unix.S_IFMT
	s.steps.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if changed := s.lastChange(&stat, parent.Parent == nil); changed.After(s.newest) {
		s.newest = changed
	}
	if !s.cutoff.IsZero() && s.newest.After(s.cutoff) {
		s.enough()
	}
	// A file's space is freed only with its last name.
	if stat.Nlink > 1 && kind != unix.S_IFDIR {
		s.links[stat.Ino]++
		if s.links[stat.Ino] != uint64(stat.Nlink) {
			return kind, nil
		}
	}
	s.bytes += int64(stat.Blocks) * 512
	return kind, nil
}

// lastChange is the later of mtime and ctime. tar, cp -a, rsync and mv all bring
// old mtimes along, but no program can set a ctime.
func (s *surveyor) lastChange(stat *unix.Statx_t, isSandbox bool) time.Time {
	modified := time.Unix(stat.Mtime.Sec, int64(stat.Mtime.Nsec))
	changed := time.Unix(stat.Ctime.Sec, int64(stat.Ctime.Nsec))
	// A file's ctime also moves when a hard link to it comes or goes elsewhere, as in
	// a shared cache or in a sandbox that this run removes. A link that is made here
	// shows in the ctime of its directory.
	mayBeShared := stat.Mode&unix.S_IFMT != unix.S_IFDIR && !isSandbox && (stat.Nlink > 1 || changed.After(s.started))
	if mayBeShared || modified.After(changed) {
		return modified
	}
	return changed
}
