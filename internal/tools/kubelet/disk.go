package kubelet

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/treewalk"
)

const (
	largestMetadata = 1 << 20
	// deepestEmpty bounds a search for files; what is deeper counts as one.
	deepestEmpty = 32
)

// disk reads a kubelet root without entering a mount or following a symlink, so
// that no volume can make it wait.
type disk struct {
	root string
	// bases holds pods/ and plugins/, which may be filesystems of their own.
	bases map[string]int
}

func openDisk(root string) (*disk, error) {
	d := &disk{root: root, bases: map[string]int{}}
	for _, base := range []string{root + "/pods", root + "/plugins"} {
		fd, err := unix.Open(base, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		switch {
		case err == nil:
			d.bases[base] = fd
		case !errors.Is(err, unix.ENOENT):
			d.close()
			return nil, fmt.Errorf("open %s, which must be a directory and no symlink: %w", base, err)
		}
	}
	return d, nil
}

func (d *disk) close() {
	for _, fd := range d.bases {
		_ = unix.Close(fd)
	}
}

// open fails with EXDEV at or beneath a mount.
func (d *disk) open(path string, flags uint64) (*os.File, error) {
	var fd int
	var err error = unix.ENOENT
	for base, at := range d.bases {
		if rest, ok := fspath.Beneath(base, path); ok {
			how := unix.OpenHow{Flags: flags | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS}
			err = treewalk.Retry(func() (err error) {
				fd, err = unix.Openat2(at, "."+rest, &how)
				return err
			})
		}
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

func isMounted(err error) bool { return errors.Is(err, unix.EXDEV) }

// isNoDirectory is true of every path that has no entries of its own to list.
func isNoDirectory(err error) bool {
	return isMounted(err) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// list returns the paths in a directory, sorted.
func (d *disk) list(dir string) ([]string, error) {
	file, err := d.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	var paths []string
	if err == nil {
		defer file.Close()
		paths, err = file.Readdirnames(0)
	}
	if isNoDirectory(err) {
		return nil, nil
	}
	for i, name := range paths {
		paths[i] = filepath.Join(dir, name)
	}
	slices.Sort(paths)
	return paths, err
}

type fileInfo struct {
	kind          uint16
	size          uint64
	born, changed time.Time
}

func (d *disk) stat(path string) (fileInfo, error) {
	file, err := d.open(path, unix.O_PATH)
	if err != nil {
		return fileInfo{}, err
	}
	defer file.Close()
	var x unix.Statx_t
	if err := unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &x); err != nil {
		return fileInfo{}, &fs.PathError{Op: "statx", Path: path, Err: err}
	}
	info := fileInfo{kind: x.Mode & unix.S_IFMT, size: x.Size, changed: time.Unix(x.Mtime.Sec, int64(x.Mtime.Nsec))}
	info.born = info.changed
	if x.Mask&unix.STATX_BTIME != 0 {
		info.born = time.Unix(x.Btime.Sec, int64(x.Btime.Nsec))
	}
	return info, nil
}

func (d *disk) read(path string) ([]byte, error) {
	file, err := d.open(path, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, largestMetadata))
}

// holdsData is false for what serves only as a mount point: an empty file, a
// device's node or a link to one, and directories with nothing but directories.
func (d *disk) holdsData(path string) (bool, error) { return d.holdsDataAt(path, 0) }

func (d *disk) holdsDataAt(path string, depth int) (bool, error) {
	info, err := d.stat(path)
	switch {
	case isNoDirectory(err):
		return false, nil
	case err != nil:
		return false, err
	case info.kind != unix.S_IFDIR:
		return depth > 0 || info.kind == unix.S_IFREG && info.size > 0, nil
	case depth > deepestEmpty:
		return true, nil
	}
	entries, err := d.list(path)
	for _, entry := range entries {
		if found, err := d.holdsDataAt(entry, depth+1); found || err != nil {
			return found, err
		}
	}
	return false, err
}
