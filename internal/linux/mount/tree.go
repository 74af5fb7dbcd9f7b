// Package mount makes and removes mounts.
//
// A mount is built detached, where nobody can see it, and attached in one
// system call. So a kill leaves all of it or none, and every copy that
// propagation makes has its final flags and content.
package mount

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/oserr"
)

const cloneFlags = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_EMPTY_PATH

// Tree is a detached mount. It vanishes on Close unless it was attached.
type Tree struct{ fd int }

// Path reaches the tree's root from this process.
func (t *Tree) Path() string { return fdPath(t.fd) }

// Close releases the tree.
func (t *Tree) Close() { _ = unix.Close(t.fd) }

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// Open pins what a path names, without opening the file or device itself.
func Open(path string, flags int) (*os.File, error) {
	return os.OpenFile(path, unix.O_PATH|flags, 0)
}

// Reopen opens for reading the very file that Open pinned.
func Reopen(file *os.File) (*os.File, error) {
	fd, err := unix.Open(fdPath(int(file.Fd())), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: file.Name(), Err: err}
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}

// RealPath returns where an open file is, with no symbolic link in the way.
func RealPath(file *os.File) (string, error) { return os.Readlink(fdPath(int(file.Fd()))) }

// Clone returns a bind of source that shares no mount event with it. A peer of
// the root would make each later mount there cost a visit to every volume.
func Clone(source *os.File, options Options) (*Tree, error) {
	return clone(source, options, 0, unix.MS_PRIVATE)
}

// CloneAll returns a bind of source and of the mounts beneath it, from which
// no mount event flows back. It follows the source's later mounts unless it is
// read-only, for they would arrive writable.
func CloneAll(source *os.File, options Options) (*Tree, error) {
	if options.ReadOnly() {
		return CloneRecursive(source, options, Recursion{})
	}
	return CloneRecursive(source, options, Recursion{Propagation: Slave})
}

func checkBindable(source *os.File) error {
	// The kernel refuses a plain bind where it would uncover a locked mount's point.
	fd, err := unix.OpenTree(int(source.Fd()), "", cloneFlags)
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("%s is unbindable, or holds mounts that this user namespace could never unmount: "+
			"name a narrower path, or run belay as root", source.Name())
	}
	if err == nil {
		_ = unix.Close(fd)
	}
	return nil
}

func clone(source *os.File, options Options, recursive uint, propagation uint64) (*Tree, error) {
	fd, err := unix.OpenTree(int(source.Fd()), "", cloneFlags|recursive)
	if err != nil {
		return nil, &fs.PathError{Op: "bind", Path: source.Name(), Err: err}
	}
	tree := &Tree{fd}
	if err := tree.change(unix.MountAttr{Attr_set: options.Set, Attr_clr: options.Clear, Propagation: propagation}); err != nil {
		tree.Close()
		return nil, &fs.PathError{Op: "bind", Path: source.Name(), Err: err}
	}
	return tree, nil
}

// New mounts a filesystem. The optional options are used only if the kernel has them.
func New(fsType, source string, options Options, optional ...string) (*Tree, error) {
	config, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if errors.Is(err, unix.ENODEV) {
		return nil, fmt.Errorf("this kernel has no %s filesystem: load its module, or choose another type", fsType)
	}
	if err != nil {
		return nil, fmt.Errorf("mount %s: %w", fsType, err)
	}
	defer unix.Close(config)
	for _, option := range optional {
		if configure(config, option) != nil {
			kernelLog(config)
		}
	}
	for _, option := range append([]string{"source=" + source}, options.Filesystem...) {
		if err := configure(config, option); err != nil && strings.HasPrefix(option, "context=") {
			return nil, fmt.Errorf("%s refuses mount option %s: %w; the SELinux policy does not define the label; "+
				"install a policy that has its type, or set seLinuxOptions.type", fsType, option, err)
		} else if err != nil {
			return nil, oserr.Invalidf("%s refuses mount option %s: %v%s", fsType, option, err, kernelLog(config))
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, fmt.Errorf("mount %s as %s: %w%s", source, fsType, err, kernelLog(config))
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("mount %s as %s: %w%s", source, fsType, err, kernelLog(config))
	}
	tree := &Tree{fd}
	if err := tree.Restrict(options); err != nil {
		tree.Close()
		return nil, err
	}
	return tree, nil
}

func configure(config int, option string) error {
	if key, value, ok := strings.Cut(option, "="); ok {
		return unix.FsconfigSetString(config, key, strings.Trim(value, `"`))
	}
	return unix.FsconfigSetFlag(config, option)
}

// kernelLog returns what the kernel has logged about a filesystem's set-up, and clears
// that.
func kernelLog(config int) string {
	var text strings.Builder
	line := make([]byte, 1024)
	for {
		n, err := unix.Read(config, line)
		if err != nil || n < 2 {
			return text.String()
		}
		fmt.Fprintf(&text, " (%s)", strings.TrimSpace(string(line[2:n]))) // after the severity
	}
}

// Restrict applies the options' flags.
func (t *Tree) Restrict(options Options) error {
	if options.Set|options.Clear == 0 {
		return nil
	}
	return t.change(unix.MountAttr{Attr_set: options.Set, Attr_clr: options.Clear})
}

func (t *Tree) change(attr unix.MountAttr) error {
	err := unix.MountSetattr(t.fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr)
	// A system call filter that predates the call answers EPERM.
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		err = t.changeByRemount(attr)
	}
	if err != nil {
		return fmt.Errorf("set mount flags: %w", err)
	}
	return nil
}

// Attach makes the mount point and puts the tree on it.
func (t *Tree) Attach(target string) error {
	stat, err := statx(t.fd, "", unix.AT_EMPTY_PATH)
	if err != nil {
		return &fs.PathError{Op: "examine the mount for", Path: target, Err: err}
	}
	if err := MakePoint(target, stat.Mode&unix.S_IFMT == unix.S_IFDIR); err != nil {
		return err
	}
	return t.Cover(target)
}

// Cover puts the tree on whatever is at the target.
func (t *Tree) Cover(target string) error {
	if err := unix.MoveMount(t.fd, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return &fs.PathError{Op: "mount on", Path: target, Err: err}
	}
	return nil
}

// MakePoint makes a mount point: a directory, or else a file. It replaces an
// empty one of the other kind.
func MakePoint(path string, dir bool) error {
	if info, err := os.Lstat(path); err == nil {
		switch {
		case dir && info.IsDir(), !dir && info.Mode().IsRegular():
			return nil
		case !info.IsDir() && (!info.Mode().IsRegular() || info.Size() > 0):
			return fmt.Errorf("%s is in the way of a mount point: move it aside", path)
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	if dir {
		return os.Mkdir(path, 0o750)
	}
	if err := unix.Mknod(path, unix.S_IFREG|0o640, 0); err != nil {
		return &fs.PathError{Op: "create", Path: path, Err: err}
	}
	return nil
}

// statx answers from the kernel's cache, where the filesystem allows it.
func statx(dir int, path string, flags int) (unix.Statx_t, error) {
	var stat unix.Statx_t
	err := unix.Statx(dir, path, flags|unix.AT_STATX_DONT_SYNC|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE|unix.STATX_INO, &stat)
	return stat, err
}
