package treewalk

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"
)

type spaceDir = Dir[struct{}]

// space adds up a tree's blocks as du does, and enters no mount.
type space struct {
	mu     sync.Mutex
	bytes  int64
	linked map[uint64]bool
	// missed is the first thing that kept a part from being counted.
	missed error
}

// Space returns the room that a tree takes. Beside an error, that is what it has counted.
func Space(ctx context.Context, path string) (int64, error) {
	prefix, name, err := Split(path)
	if err != nil {
		return 0, err
	}
	at, err := OpenBase(prefix)
	if err != nil {
		return 0, err
	}
	defer unix.Close(at)
	// To a walk, a tree that is missing is empty.
	top, err := OpenPath(at, name)
	if err != nil {
		return 0, err
	}
	unix.Close(top)
	s := &space{linked: map[uint64]bool{}}
	Walk(ctx, at, &spaceDir{Name: prefix}, name, s)
	if ctx.Err() != nil {
		return s.bytes, ctx.Err()
	}
	return s.bytes, s.missed
}

func (s *space) Open(at int, dir *spaceDir) (int, error) {
	fd, err := OpenDir(at, dir.Name)
	if err != nil {
		return fd, err
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NOATIME) // only root and the owner may
	if err := s.add(fd); err != nil {
		s.Fail(dir.Parent, dir.Name, err)
	}
	return fd, nil
}

// File opens the entry, since a stat by name would reach a file bound over it.
func (s *space) File(at int, _ *spaceDir, name string) error {
	fd, err := OpenPath(at, name)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return s.add(fd)
}

func (s *space) Leave(int, *spaceDir) error { return nil }

func (s *space) Fail(_ *spaceDir, _ string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.missed == nil {
		s.missed = err
	}
}

func (s *space) add(fd int) error {
	var stat unix.Stat_t
	if err := Retry(func() error { return unix.Fstat(fd, &stat) }); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if stat.Nlink > 1 && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		if s.linked[stat.Ino] {
			return nil
		}
		s.linked[stat.Ino] = true
	}
	s.bytes += stat.Blocks * 512
	return nil
}
