// Package points is the kernel and the root's directories as the node uses them:
// it makes and removes points, verifies what drivers mount there, and finds out
// whether anything still uses a volume.
package points

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/mounts"
)

// newMarkerName is the marker's name until it is complete.
const newMarkerName = layout.MarkerName + ".new"

// Host implements node.Host. It is safe for concurrent use.
type Host struct {
	root string
	// probeTimeout is how long a mount has to answer a probe.
	probeTimeout time.Duration
	home         atomic.Pointer[pointDirs]
	index        *mounts.Index
	// usersVisible is set once all users of the root are known to be in this PID namespace.
	usersVisible atomic.Bool

	mu     sync.Mutex
	calls  map[call]chan struct{}
	probes map[probeKey]*probe
	walks  map[layout.Point]bookmark
}

var _ node.Host = (*Host)(nil)

// New returns the host of a root.
func New(root string) *Host {
	return &Host{
		root:         realPath(root),
		probeTimeout: 3 * time.Second,
		index:        mounts.NewIndex(),
		calls:        map[call]chan struct{}{},
		probes:       map[probeKey]*probe{},
		walks:        map[layout.Point]bookmark{},
	}
}

// realPath spells a root as the mount table does. One that cannot be resolved
// fails later, with the name of what was wanted in it.
func realPath(root string) string {
	if absolute, err := filepath.Abs(root); err == nil {
		root = absolute
	}
	if resolved, err := filepath.EvalSymlinks(root); err == nil {
		return resolved
	}
	return root
}

// Prepare implements node.Host.
func (h *Host) Prepare(ctx context.Context, point layout.Point, marker []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return Prepare(h.root, point, marker)
}

// Prepare is Host.Prepare, and cannot block on a volume.
func Prepare(root string, point layout.Point, marker []byte) error {
	fresh, err := mkdir(point.Dir(root))
	if err == nil && point.Target == "" {
		_, err = mkdir(point.Mount(root))
	}
	if err != nil {
		return err
	}
	// The marker is only needed if the journal is lost, so it is not synced, and a failure to
	// write it does not fail the set-up.
	if fresh {
		_ = writeFile(point.Marker(root), marker)
	} else if old, err := ReadMarker(root, point); err != nil || !bytes.Equal(old, marker) {
		temporary := filepath.Join(point.Dir(root), newMarkerName)
		if writeFile(temporary, marker) != nil || os.Rename(temporary, point.Marker(root)) != nil {
			_ = os.Remove(temporary)
		}
	}
	return nil
}

// mkdir accepts a name that exists without a stat, which could hang on what is mounted
// there.
func mkdir(dir string) (made bool, err error) {
	err = unix.Mkdir(dir, 0o750)
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return false, &fs.PathError{Op: "mkdir", Path: dir, Err: err}
	}
	return err == nil, nil
}

// openFile bypasses the runtime's poller, which would double the system calls.
func openFile(path string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		} else if !errors.Is(err, unix.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

func writeFile(path string, data []byte) error {
	file, err := openFile(path, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// call is one method at one point.
type call struct {
	method string
	point  layout.Point
}

// await runs work, which may block in the kernel for ever, and gives up on it
// when the context ends. The same call again first waits for the one given up
// on, so retries pile up no threads and never overlap.
func await[T any](ctx context.Context, h *Host, key call, work func() (T, error)) (T, error) {
	var none T
	done := make(chan struct{})
	for {
		if err := ctx.Err(); err != nil {
			return none, err
		}
		h.mu.Lock()
		earlier, running := h.calls[key]
		if !running {
			h.calls[key] = done
		}
		h.mu.Unlock()
		if !running {
			break
		}
		select {
		case <-earlier:
		case <-ctx.Done():
		}
	}
	var result T
	var err error
	go func() {
		result, err = work()
		h.mu.Lock()
		delete(h.calls, key)
		h.mu.Unlock()
		close(done)
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return none, fmt.Errorf("%s %s: %w", key.method, key.point.Dir(h.root), ctx.Err())
	}
}

func busy(message string) error { return &driver.Error{Code: driver.Busy, Message: message} }

// openPath returns an O_PATH descriptor, which asks the file's filesystem nothing.
func openPath(path string) (int, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

// byDescriptor returns a path to an open file, for the calls that refuse an O_PATH
// descriptor.
func byDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// cachedStat returns what the kernel already knows of a descriptor's file.
func cachedStat(fd int) (unix.Statx_t, error) {
	var stat unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat)
	return stat, err
}

// names lists a directory in order, without a stat of any entry. One that is
// missing is empty.
func names(dir string) ([]string, error) {
	file, err := openFile(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	list, err := file.Readdirnames(-1)
	slices.Sort(list)
	return list, err
}
