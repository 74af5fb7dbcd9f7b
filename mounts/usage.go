package mounts

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// UseKind is the way in which a process uses a file.
type UseKind string

// The kinds of use. Each reads well after "as its".
const (
	WorkingDirectory UseKind = "working directory"
	RootDirectory    UseKind = "root directory"
	Executable       UseKind = "executable"
	OpenFile         UseKind = "open file"
	MappedFile       UseKind = "mapped file"
)

// Use is a file or directory that a process holds.
type Use struct {
	Process Process
	Kind    UseKind
	// Path is the kernel's name for it in the namespace of its mount, for
	// people to read. It ends in " (deleted)" once the file is unlinked.
	Path string
	// MountID is the [Mount.ID] that it was reached through, or 0 if unknown.
	MountID int
	// Place has an empty Path if the mount is in no table, as after a lazy unmount.
	Place Place
	// Inode is the file's number on Place.Device. It is set only if Place has no Path.
	Inode uint64
	// BlockDevice is the number of the device if the file is a block device node.
	BlockDevice uint64
}

// String gives "postgres (pid 12): open file /data/base/1".
func (u Use) String() string { return fmt.Sprintf("%s: %s %s", u.Process, u.Kind, u.Path) }

// Usage is what the processes of the machine hold. Callers share it, and must
// not modify it.
type Usage struct {
	Uses []Use
	// Incomplete is nil when every process and namespace was accounted for.
	Incomplete error
}

// Of returns the uses of p and of all beneath it, through any mount in any
// namespace. A use through a detached mount counts only when p is the whole
// filesystem.
func (u *Usage) Of(p Place) []Use {
	return u.filter(func(use *Use) bool { return p.Contains(use.Place) })
}

// OfMount returns the uses that keep this very mount busy.
func (u *Usage) OfMount(m Mount) []Use {
	return u.filter(func(use *Use) bool { return m.ID != 0 && use.MountID == m.ID })
}

// OfBlockDevice returns the uses of any node of the block device, apart from a
// node that is itself stored on a network or FUSE filesystem.
func (u *Usage) OfBlockDevice(device uint64) []Use {
	return u.filter(func(use *Use) bool { return device != 0 && use.BlockDevice == device })
}

func (u *Usage) filter(keep func(*Use) bool) []Use {
	var uses []Use
	for i := range u.Uses {
		if keep(&u.Uses[i]) {
			uses = append(uses, u.Uses[i])
		}
	}
	return uses
}

var usageScans = shared[*Usage]{run: scanUsage, maxWait: time.Second}

// ScanUsage finds the working directory, root directory, executable, open files
// and mapped files of every process, the caller too. It costs far more than
// [ScanNamespaces], is shared in the same way, and is blind to the same processes.
//
// It asks no server for attributes. A process that a hung filesystem keeps
// locked is given up after some seconds, and makes the result incomplete.
//
// It does not see what only the kernel holds (the file behind a loop device, a
// swap file, a descriptor in flight on a socket), nor the descriptors and
// working directory of a thread that has unshared them.
func ScanUsage(ctx context.Context) (*Usage, error) {
	usage, err := usageScans.get(ctx)
	if err != nil {
		return nil, fmt.Errorf("scan open files: %w", err)
	}
	return usage, nil
}

func scanUsage() (*Usage, error) {
	namespaces, err := ScanNamespaces(context.Background())
	if err != nil {
		return nil, err
	}
	pids, err := listPIDs()
	if err != nil {
		return nil, err
	}
	in := newInspector(namespaces)
	var missing gaps
	missing.add(namespaces.Incomplete)
	uses := inspections.run(pids, in.inspect, &missing)
	return &Usage{Uses: uses, Incomplete: missing.err()}, nil
}

var inspections = supervisor{headStart: 20 * time.Millisecond, limit: 5 * time.Second}

var errStuck = errors.New("it does not answer, and may be waiting on a hung filesystem")

// supervisor keeps a process whose /proc files block from holding up the others,
// and from costing another thread at each scan.
type supervisor struct {
	headStart time.Duration // for one process, before the next is begun
	limit     time.Duration // for the stragglers, together
	stuck     sync.Map      // inspections that were given up, by PID
}

type inspection struct {
	pid  int
	done chan struct{}
	err  error

	mu   sync.Mutex
	uses []Use
}

func (s *supervisor) run(pids []int, inspect func(pid int, found func(Use)) error, missing *gaps) []Use {
	var begun []*inspection
	for _, pid := range pids {
		if _, stuck := s.stuck.Load(pid); stuck {
			missing.add(fmt.Errorf("cannot inspect %s: %w", describe(pid), errStuck))
			continue
		}
		in := &inspection{pid: pid, done: make(chan struct{})}
		begun = append(begun, in)
		go func() {
			in.err = inspect(pid, in.add)
			close(in.done)
		}()
		in.wait(s.headStart)
	}
	var uses []Use
	deadline := time.Now().Add(s.limit)
	for _, in := range begun {
		if err := s.finish(in, time.Until(deadline)); err != nil {
			missing.add(fmt.Errorf("cannot inspect %s: %w", describe(in.pid), err))
		}
		in.mu.Lock()
		uses = append(uses, in.uses...)
		in.mu.Unlock()
	}
	return uses
}

func (s *supervisor) finish(in *inspection, limit time.Duration) error {
	if in.wait(limit) {
		return in.err
	}
	s.stuck.Store(in.pid, in)
	go func() {
		<-in.done
		s.stuck.CompareAndDelete(in.pid, in)
	}()
	return errStuck
}

func (in *inspection) add(use Use) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.uses = append(in.uses, use)
}

func (in *inspection) wait(limit time.Duration) (done bool) {
	select {
	case <-in.done:
	case <-time.After(limit):
	}
	select {
	case <-in.done:
		return true
	default:
		return false
	}
}
