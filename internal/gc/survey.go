package gc

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/layout"
	"github.com/belay-storage/belay/internal/treewalk"
)

type surveyDir = treewalk.Dir[struct{}]

// survey is what a walk finds in a sandbox, with no mount entered.
type survey struct {
	newest time.Time
	bytes  int64
	// roots, mounts and unreadable each rule out collecting it as it is.
	roots, mounts, unreadable []Kept
}

// surveyor is the visitor that fills a survey.
type surveyor struct {
	// enough is called on an entry that is newer than cutoff.
	cutoff time.Time
	enough func()
	steps  *atomic.Int64

	mu sync.Mutex
	survey
	// links counts the names seen of each file that has several.
	links map[uint64]uint64
}

// takeSurvey stops at the first entry that is newer than cutoff, unless that is zero.
func takeSurvey(ctx context.Context, at int, prefix, name string, cutoff time.Time, steps *atomic.Int64) survey {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &surveyor{cutoff: cutoff, enough: cancel, steps: steps, links: map[uint64]uint64{}}
	treewalk.Walk(ctx, at, &surveyDir{Name: prefix}, name, s)
	return s.survey
}

func (s *surveyor) Open(at int, dir *surveyDir) (int, error) {
	fd, err := treewalk.OpenDir(at, dir.Name)
	if err != nil {
		return fd, err
	}
	if err := s.measure(fd); err != nil {
		unix.Close(fd)
		return -1, err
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
	if name == layout.Identity && parent.Parent != nil {
		if why := records(at); why != "" {
			s.note(&s.roots, keepRoot(parent.Parent.Path(parent.Name), why))
		}
	}
	return s.measure(fd)
}

func (s *surveyor) Leave(int, *surveyDir) error { return nil }

func (s *surveyor) Fail(parent *surveyDir, name string, err error) {
	if errors.Is(err, unix.EXDEV) {
		s.note(&s.mounts, keepMounted(parent.Path(name)))
	} else {
		s.note(&s.unreadable, keepFailed(parent.Path(name), fmt.Errorf("cannot tell its age: %w", err)))
	}
}

func (s *surveyor) note(list *[]Kept, kept Kept) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*list = append(*list, kept)
}

func (s *surveyor) measure(fd int) error {
	var stat unix.Statx_t
	const mask = unix.STATX_TYPE | unix.STATX_MTIME | unix.STATX_BLOCKS | unix.STATX_NLINK | unix.STATX_INO
	if err := treewalk.Retry(func() error { return unix.Statx(fd, "", unix.AT_EMPTY_PATH, mask, &stat) }); err != nil {
		return err
	}
	s.steps.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if modified := time.Unix(stat.Mtime.Sec, int64(stat.Mtime.Nsec)); modified.After(s.newest) {
		s.newest = modified
	}
	if !s.cutoff.IsZero() && s.newest.After(s.cutoff) {
		s.enough()
	}
	// A file's space is freed only with its last name.
	if stat.Nlink > 1 && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		s.links[stat.Ino]++
		if s.links[stat.Ino] != uint64(stat.Nlink) {
			return nil
		}
	}
	s.bytes += int64(stat.Blocks) * 512
	return nil
}
