package gc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/journal"
	"github.com/belay-storage/belay/internal/layout"
	"github.com/belay-storage/belay/internal/treewalk"
	"github.com/belay-storage/belay/mounts"
)

func keepRoot(dir, why string) Kept {
	dir = strings.TrimSuffix(strings.ReplaceAll(dir, "/./", "/"), "/.")
	return keep(dir, BelayRoot, mounts.Process{},
		fmt.Sprintf("it is a belay root, and %s; drain it first: belay --root %s node drain", why, shellWord(dir)))
}

func shellWord(s string) string {
	if strings.Trim(s, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+:@,") == "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// records says why a root may still answer for volumes, or nothing if it is
// known not to.
func records(root int) (why string) {
	for _, name := range []string{layout.Staging, layout.Workloads} {
		if !isEmpty(root, name) {
			return "its " + name + " directory is not empty"
		}
	}
	if count, err := countJournal(root); err != nil {
		return fmt.Sprintf("its journal cannot be read (%v)", err)
	} else if count > 0 {
		return "its journal has records"
	}
	// A descriptor of its own, so that closing it ends the lock.
	fd, err := treewalk.OpenDir(root, ".")
	if err == nil {
		defer unix.Close(fd)
		err = unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB)
	}
	if err != nil {
		return "a process may be using it"
	}
	return ""
}

func isEmpty(at int, name string) bool {
	fd, err := treewalk.OpenDir(at, name)
	if err != nil {
		return errors.Is(err, unix.ENOENT)
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

func countJournal(root int) (int, error) {
	fd, err := treewalk.OpenPath(root, layout.Journal)
	if errors.Is(err, unix.ENOENT) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	// A sandbox's author could point a symlink at a hung mount, or at a device.
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return 0, err
	} else if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return 0, errors.New("it is not a regular file")
	}
	return journal.Count(treewalk.ProcPath(fd))
}

// mountedRoots finds the roots with records that a survey cannot, because a
// mount covers them: belay binds a root onto itself unless it is shared.
func (p *unmountPlan) mountedRoots(ctx context.Context, steps *atomic.Int64) (roots []Kept) {
	for _, step := range p.steps {
		m := step.Mount
		if root := path.Dir(path.Dir(path.Dir(m.Path))); contains(p.tree.Path, root) {
			if _, ok := layout.ParsePoint(strings.TrimPrefix(m.Path, root+"/")); ok {
				return []Kept{keepRoot(p.show(mounts.Mount{Path: root}), "it has volumes mounted")}
			}
		}
		if own, _ := p.tree.Base.Place(m.Path); own != m.Origin() {
			continue
		}
		// Such a bind shows only the sandbox's own files, unless another mount covers it.
		fd, err := procDir("/proc/thread-self").openMount(unix.AT_FDCWD, m.Path, m)
		if err != nil {
			continue
		}
		roots = append(roots, takeSurvey(ctx, fd, p.show(m)+"/", ".", time.Time{}, steps).roots...)
		unix.Close(fd)
	}
	return roots
}

// checkDir refuses a directory whose children cannot be sandboxes.
func checkDir(fd int, shown string) error {
	resolved, err := os.Readlink(treewalk.ProcPath(fd))
	if err != nil {
		return fmt.Errorf("cannot tell what uses %s without /proc: %w", shown, err)
	}
	isRoot := func(dir string) bool {
		var stat unix.Stat_t
		return unix.Lstat(path.Join(dir, layout.Identity), &stat) == nil
	}
	isKubelet := func(dir string) bool {
		return unix.Access(path.Join(dir, "pods"), unix.F_OK) == nil && unix.Access(path.Join(dir, "plugins_registry"), unix.F_OK) == nil
	}
	switch base := path.Base(resolved); {
	case resolved == "/":
		return fmt.Errorf("%s is the root directory; give the directory that holds the sandboxes", shown)
	case isRoot(resolved), isRoot(path.Dir(resolved)) &&
		(base == layout.Volumes || base == layout.Staging || base == layout.Workloads):
		return fmt.Errorf("%s is belay's own state, not sandboxes; use \"belay delete\" and \"belay volume destroy\" there", shown)
	case isKubelet(resolved), isKubelet(path.Dir(resolved)) && (base == "pods" || base == "plugins"):
		return fmt.Errorf("%s is a kubelet's, where age does not tell an orphan from an idle pod; use \"belay doctor --fix\" there", shown)
	default:
		return nil
	}
}
