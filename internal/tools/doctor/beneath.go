package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/mounts"
)

// countingTime is how long the files beneath one mount point are counted for.
const countingTime = time.Second

func checkBeneath(_ context.Context, e *exam) {
	byParent := map[*mounts.Mount][]*mounts.Mount{}
	seen := map[mounts.Place]bool{}
	for m := range e.own.all() {
		point, parent := e.own.point(m)
		// A bind of the directory, or of a part of it, is a choice of what to show.
		if parent == nil || !e.covers(m) || isSystemMount(m) || seen[point] || point.Contains(m.Origin()) || !e.own.visible(m) {
			continue
		}
		seen[point] = true
		byParent[parent] = append(byParent[parent], m)
	}
	byDevice := map[uint64][]*mounts.Mount{}
	for parent := range byParent {
		// A look into an automounter's directory would make it mount.
		if parent.Type != "autofs" {
			byDevice[parent.Device] = append(byDevice[parent.Device], parent)
		}
	}
	var running sync.WaitGroup
	for _, parents := range byDevice {
		running.Go(func() {
			for _, parent := range parents {
				e.lookBeneath(parent, byParent[parent])
			}
		})
	}
	running.Wait()
}

func (e *exam) lookBeneath(parent *mounts.Mount, children []*mounts.Mount) {
	key := fmt.Sprint("beneath ", parent.Device)
	bare, err := bounded(key, answerTimeout, func() (*os.File, error) { return cloneAlone(parent) })
	switch {
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		e.skip("looking for files beneath mount points needs root")
		return
	case err != nil:
		e.skip("could not look for files beneath the mount points on %s: %v", parent.Path, err)
		return
	}
	defer bare.Close()
	for _, m := range children {
		relative := strings.TrimPrefix(m.Path[len(parent.Path):], "/")
		found, err := bounded(key, answerTimeout+countingTime, func() (hiddenFiles, error) { return count(bare, relative) })
		if err != nil {
			e.skip("could not look for files beneath %s: %v", m.Path, err)
		}
		// One empty file is a marker, such as NOT_MOUNTED or .keep.
		if found.files > 1 || found.bytes > 0 {
			e.report(finding.Finding{
				Code: "data-under-mount", Severity: finding.Warning, Path: m.Path,
				Message: fmt.Sprintf("the mount of %s hides %s on %s, such as %s; something wrote there while it was not mounted, or cannot see it",
					describe(m), found, describe(parent), path.Join(m.Path, found.example)),
				Fix: fmt.Sprintf("run `mkdir /run/beneath && mount --bind --make-private %s /run/beneath`, move the files out of %s, and `umount /run/beneath`",
					hostconf.Quote(parent.Path), hostconf.Quote("/run/beneath/"+relative)),
			})
		}
	}
}

// cloneAlone returns a copy of a mount without the mounts on it. The copy is in
// no namespace, and goes when it is closed.
func cloneAlone(m *mounts.Mount) (*os.File, error) {
	source, err := openMount(m)
	if err != nil {
		return nil, err
	}
	defer unix.Close(source)
	fd, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if errors.Is(err, unix.EINVAL) {
		return nil, errors.New("it is unbindable, or this user namespace may not uncover them")
	}
	if err != nil {
		return nil, err
	}
	// Read-only keeps access times as they are. It needs Linux 5.12.
	_ = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE})
	return os.NewFile(uintptr(fd), m.Path), nil
}

// hiddenFiles counts the files beneath a mount point.
type hiddenFiles struct {
	files   int
	bytes   int64
	example string
	partial bool
}

func (h hiddenFiles) String() string {
	text := fmt.Sprintf("%s (%s)", plural(h.files, "file"), bytesize.Format(h.bytes))
	if h.partial {
		return "at least " + text
	}
	return text
}

func count(bare *os.File, relative string) (found hiddenFiles, err error) {
	dir, err := os.OpenRoot(byDescriptor(int(bare.Fd())) + "/" + relative + "/.")
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, fs.ErrNotExist) {
		return found, nil // a file that is mounted over, or a mount that has just gone
	}
	if err != nil {
		return found, err
	}
	defer dir.Close()
	found.add(dir, ".", time.Now().Add(countingTime))
	return found, nil
}

// add reads in batches, since one directory can hold millions of names.
func (h *hiddenFiles) add(root *os.Root, name string, deadline time.Time) {
	dir, err := root.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		h.partial = true
		return
	}
	defer dir.Close()
	for {
		entries, _ := dir.Readdir(256)
		for _, entry := range entries {
			switch {
			case entry.IsDir() && time.Now().Before(deadline):
				h.add(root, path.Join(name, entry.Name()), deadline)
			case entry.Mode().IsRegular():
				if h.bytes == 0 {
					h.example = path.Join(name, entry.Name())
				}
				h.files++
				h.bytes += entry.Size()
			}
		}
		if len(entries) == 0 {
			return
		}
		if time.Now().After(deadline) {
			h.partial = true
			return
		}
	}
}
