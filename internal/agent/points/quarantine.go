package points

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
)

// content is what was found at a mount point with nothing mounted on it.
type content int

const (
	absent content = iota
	// placeholder is a file that holds nothing: an empty one, a block device's
	// node or a link to one.
	placeholder
	// emptyDirs is a directory with nothing but directories beneath it.
	emptyDirs
	someData
)

// kindOf returns a file's type. It is Busy for a mount, which it does not touch.
func kindOf(path string) (uint32, error) {
	stat, err := statUnmounted(path)
	return stat.Mode & unix.S_IFMT, err
}

func statUnmounted(path string) (unix.Stat_t, error) {
	var stat unix.Stat_t
	parent, err := openPath(filepath.Dir(path) + "/.")
	if err != nil {
		return stat, err
	}
	defer unix.Close(parent)
	fd, err := openEntry(parent, path)
	if err != nil {
		return stat, err
	}
	defer unix.Close(fd)
	return stat, unix.Fstat(fd, &stat)
}

// openEntry opens the last component of path in parent, unless it is a mount.
func openEntry(parent int, path string) (int, error) {
	fd, err := openBeneath(parent, filepath.Base(path), unix.O_NOFOLLOW, unix.RESOLVE_NO_XDEV)
	switch {
	case errors.Is(err, unix.EXDEV):
		return -1, busy(path + " is still mounted")
	case err != nil:
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	default:
		return fd, nil
	}
}

func inspect(path string) (content, error) {
	stat, err := statUnmounted(path)
	switch kind := stat.Mode & unix.S_IFMT; {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR):
		return absent, nil
	case err != nil:
		return absent, err
	case kind == unix.S_IFBLK, kind == unix.S_IFLNK, kind == unix.S_IFREG && stat.Size == 0:
		return placeholder, nil
	case kind != unix.S_IFDIR:
		return someData, nil
	}
	err = walkDirs(path, func(int, string) error { return nil })
	if errors.Is(err, errHasFiles) {
		return someData, nil
	}
	return emptyDirs, err
}

var errHasFiles = errors.New("files have appeared in it")

// walkDirs calls leave for each directory of a tree, deepest first. It stops at
// the first mount, and at the first file of another type.
func walkDirs(path string, leave func(parent int, name string) error) error {
	parent, err := openPath(filepath.Dir(path) + "/.")
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	return walkDirsIn(parent, path, leave)
}

func walkDirsIn(parent int, path string, leave func(parent int, name string) error) error {
	fd, err := openEntry(parent, path)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	entries, err := names(byDescriptor(fd))
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return fmt.Errorf("%s: %w", filepath.Dir(path), errHasFiles)
	}
	if err != nil {
		return err
	}
	for _, name := range entries {
		if err := walkDirsIn(fd, filepath.Join(path, name), leave); err != nil {
			return err
		}
	}
	if err := leave(parent, filepath.Base(path)); err != nil {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}

// noteName is the file in a quarantine that says where the rest came from.
const noteName = "ORIGIN.txt"

// quarantine takes the files found in one entry of staging/ or workloads/.
type quarantine struct {
	from, dir string
	// used is where files went, if any did.
	used string
}

func (h *Host) quarantineFor(from string) *quarantine {
	name := fmt.Sprintf("%s-%s", time.Now().UTC().Format("20060102T150405.000000Z"), filepath.Base(from))
	return &quarantine{from: from, dir: filepath.Join(h.root, layout.Quarantine, strings.ToValidUTF8(name[:min(len(name), 128)], ""))}
}

// dispose removes what holds nothing, and takes the rest whole, with its empty
// directories, which a database needs. Nothing may be mounted in it.
func (q *quarantine) dispose(path string) error {
	content, err := inspect(path)
	switch {
	case err != nil || content == absent:
		return err
	case content == placeholder:
		return os.Remove(path)
	case content == emptyDirs:
		return walkDirs(path, func(parent int, name string) error { return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR) })
	default:
		return q.take(path)
	}
}

func (q *quarantine) take(path string) error {
	to, note, used := filepath.Join(q.dir, filepath.Base(path)), filepath.Join(q.dir, noteName), q.dir
	if filepath.Base(path) == noteName {
		to += ".found"
	}
	if err := os.MkdirAll(q.dir, 0o700); err != nil {
		// A rename needs no new block or inode, so it works on a full disk.
		to = q.dir + "-" + layout.Hash(path)[:8]
		note, used = to+"-"+noteName, to
	}
	// The marker may be among what is moved.
	text := q.note()
	if err := rename(path, to); err != nil {
		_ = unix.Rmdir(q.dir)
		return fmt.Errorf("quarantine the files in %s: %w; move them away yourself", path, err)
	}
	q.used = used
	_ = os.WriteFile(note, text, 0o600) // no room for it must not stop the teardown
	return nil
}

// rename replaces nothing, where the filesystem can promise that.
func rename(from, to string) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) {
		return unix.Rename(from, to)
	}
	return err
}

// note takes only the volume's name from the marker, whose mount options may be secret.
func (q *quarantine) note() []byte {
	text := fmt.Appendf(nil, "belay found these files where only a mount should have been. It never deletes them.\nfrom: %s\n", q.from)
	var marker struct {
		Source struct{ Driver, Handle string }
	}
	if kind, _ := kindOf(filepath.Join(q.from, layout.MarkerName)); kind != unix.S_IFREG {
		return text
	}
	if data, err := os.ReadFile(filepath.Join(q.from, layout.MarkerName)); err == nil && json.Unmarshal(data, &marker) == nil {
		text = fmt.Appendf(text, "driver: %s\nhandle: %s\n", marker.Source.Driver, marker.Source.Handle)
	}
	return text
}

// isEmptyDir enters no mount, and follows no link.
func isEmptyDir(path string) bool {
	dirs := 0
	return walkDirs(path, func(int, string) error { dirs++; return nil }) == nil && dirs == 1
}
