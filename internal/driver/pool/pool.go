// Package pool finds the directories that hold a root's built-in volumes. A root
// remembers which disk each is on, so that one which is missing is never taken for
// an empty one, and each pool names its root, so that no two roots share one.
package pool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/flight"
)

// The directories of a pool, beside one that is named for each kind of volume.
const (
	Records   = "records"
	Trash     = "trash"
	Snapshots = "snapshots"
)

// Owns reports whether an entry at the top of a pool is belay's.
func Owns(name string) bool {
	return slices.Contains([]string{builtin.Dir, builtin.Disk, builtin.EmptyDir, Records, Trash, Snapshots, Marks}, name)
}

// Pool is a directory that holds built-in volumes.
type Pool struct {
	// Root is the belay root that it belongs to.
	Root string
	// ID is empty for the default pool, which is the root's volumes directory.
	ID   string
	Path string
}

// Default returns the pool of the classes that name none.
func Default(root string) Pool { return Pool{Root: root, Path: filepath.Join(root, layout.Volumes)} }

// At returns the pool at a class's path, which the root may not know yet. For an empty
// path that is the default pool.
func At(root, path string) Pool {
	if path == "" {
		return Default(root)
	}
	return Pool{Root: root, ID: builtin.PoolID(path), Path: path}
}

// ErrUnknown is a pool that the root has forgotten, or never knew.
var ErrUnknown = errors.New("this root does not know the volume's pool; apply the volume's class, and see that its path exists on this node; " +
	"if the pool is gone for good, `belay volume forget` on this node drops the volume")

// Of returns the pool that a volume's handle names. It reads only the root.
func Of(root, handle string) (Pool, error) {
	_, id := builtin.SplitHandle(handle)
	if id == "" {
		return Default(root), nil
	}
	p := Pool{Root: root, ID: id}
	m, err := p.top().memo()
	if err != nil {
		return p, err
	}
	if m == nil {
		return p, ErrUnknown
	}
	p.Path = m.Path
	return p, nil
}

// All returns the pools that a root knows, the default one first. It reads only the root.
// A pool whose memo is damaged has no path, and fails its check.
func All(root string) ([]Pool, error) {
	entries, err := os.ReadDir(filepath.Join(root, layout.Pools))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	pools := []Pool{Default(root)}
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), memoSuffix); ok && layout.IsHash(id) {
			p, _ := Of(root, builtin.Handle("", id))
			pools = append(pools, p)
		}
	}
	return pools, nil
}

// Dir returns one of the pool's directories, which may not exist yet.
func (p Pool) Dir(name string) string { return filepath.Join(p.Path, name) }

// Handle returns the handle of the pool's volume of that name.
func (p Pool) Handle(name string) string { return builtin.Handle(name, p.ID) }

// Data returns the path of a volume's directory or image. The name there leaves out the
// pool, so that a pool can be used at another path. The handle is not checked.
func (p Pool) Data(kind, handle string) string {
	name, _ := builtin.SplitHandle(handle)
	if kind == builtin.Disk {
		name += ".img"
	}
	return filepath.Join(p.Path, kind, name)
}

// Record returns the path of a volume's record. Its name too leaves out the pool.
func (p Pool) Record(kind, handle string) string {
	name, _ := builtin.SplitHandle(handle)
	return filepath.Join(p.Dir(Records), layout.VolumeID(kind, name)+".json")
}

// Check fails while a disk of the pool is missing. Until that is back, nothing may be made
// there, and what is absent is not deleted. It changes nothing, and blocks on a hung mount.
func (p Pool) Check() error {
	for _, part := range p.parts() {
		if _, err := part.check(); err != nil {
			return err
		}
	}
	return nil
}

// Use is Check for one kind of volume. At the first use it remembers where the pool is.
func (p Pool) Use(kind string) error {
	for _, part := range []part{p.top(), {p, kind}} {
		// A full disk must not stop the deletion that would make room.
		err := part.use()
		if err != nil && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) && !errors.Is(err, unix.EROFS) {
			return err
		}
	}
	return nil
}

// patience is how long a pool may take to show that it is alive.
const patience = time.Second

type question struct {
	pool Pool
	name string
}

var questions flight.Group[question, struct{}]

// bounded leaves at most one call of each name stuck in a pool.
func (p Pool) bounded(name string, limit time.Duration, work func() error) error {
	_, err := questions.Ask(context.Background(), question{p, name}, limit, func() (struct{}, error) { return struct{}{}, work() })
	if errors.Is(err, flight.ErrNoAnswer) {
		return fmt.Errorf("the pool %s does not answer; check that disk, and belay will go on", p.Path)
	}
	return err
}

// Probe is Check in a bounded time, for a caller that has other pools to see to.
func (p Pool) Probe() error {
	return p.bounded("probe", patience, func() error {
		// The kernel answers a check from its cache, but passes this call on to a server.
		_ = unix.Statfs(p.Path, new(unix.Statfs_t))
		return p.Check()
	})
}

// ProbeAll probes the pools at once, and returns the error of each.
func ProbeAll(pools []Pool) []error {
	failures := make([]error, len(pools))
	var group sync.WaitGroup
	for i, p := range pools {
		group.Go(func() { failures[i] = p.Probe() })
	}
	group.Wait()
	return failures
}

// Learn remembers a default pool that already has a disk or data before its first use.
// If it fails, the next Use tries again and reports the error.
func Learn(root string) {
	// Only the first start looks into the pool, since its mount may hang.
	if m, err := Default(root).top().memo(); m != nil || err != nil {
		return
	}
	for _, part := range Default(root).parts() {
		if (part.separate() || len(namesIn(part.path())) > 0) && part.use() != nil {
			return
		}
	}
}
