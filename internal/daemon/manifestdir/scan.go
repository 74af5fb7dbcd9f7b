package manifestdir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/fsuuid"
	"github.com/belay-storage/belay/mounts"
)

// maxRead is more than package manifest accepts, which then says so.
const maxRead = 5 << 20

// snapshot is one reading of the directory.
type snapshot struct {
	// Problem says why there is none.
	Problem    string
	Filesystem filesystem
	Files      []file
}

type file struct {
	Name string
	// Inode stays the same through a rename.
	Inode   string
	Data    []byte
	Problem string
}

// filesystem holds nothing that a reboot or another device number changes,
// unless its contents go at a reboot too.
type filesystem struct {
	Type string `json:"type"`
	ID   string `json:"id"`
	// Bound tells a bind mount from the directory that it hides, which may be on
	// the same filesystem.
	Bound bool `json:"bound,omitempty"`
	// Boot is set for a filesystem in memory.
	Boot string `json:"boot,omitempty"`
}

// scan works from one descriptor, so that the files are those of the filesystem
// that it identified.
func scan(dir string) snapshot {
	opened, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return snapshot{Problem: cause(err)}
	}
	defer opened.Close()
	fd := int(opened.Fd())
	var seen snapshot
	seen.Filesystem, err = identify(fd)
	if err != nil {
		return snapshot{Problem: cause(err)}
	}
	names, err := opened.Readdirnames(0)
	if err != nil {
		return snapshot{Problem: cause(err)}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if strings.HasPrefix(name, ".") || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name))) {
			continue
		}
		var stat unix.Statx_t
		err := unix.Statx(fd, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &stat)
		f := file{Name: name}
		if err == nil {
			f.Inode = fmt.Sprintf("%d@%d.%d", stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
			f.Data, err = readFile(fd, name)
		}
		if err != nil {
			f.Data, f.Problem = nil, cause(err)
		}
		seen.Files = append(seen.Files, f)
	}
	return seen
}

func readFile(dir int, name string) ([]byte, error) {
	var stat unix.Stat_t
	switch err := unix.Fstatat(dir, name, &stat, 0); {
	case errors.Is(err, unix.ENOENT):
		return nil, errors.New("it is a link to nothing")
	case err != nil:
		return nil, err
	case stat.Mode&unix.S_IFMT != unix.S_IFREG:
		return nil, errors.New("it is not a regular file")
	}
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	opened := os.NewFile(uintptr(fd), name)
	defer opened.Close()
	return io.ReadAll(io.LimitReader(opened, maxRead))
}

func cause(err error) string {
	if wrapped, ok := errors.AsType[*fs.PathError](err); ok {
		err = wrapped.Err
	}
	return err.Error()
}

func identify(fd int) (filesystem, error) {
	m, _, err := mounts.Of(fd)
	if err != nil {
		return filesystem{}, err
	}
	// A directory that is bound onto itself, as by systemd's sandbox, hides nothing.
	found := filesystem{Type: m.Type, Bound: !strings.HasSuffix(m.Path, strings.TrimSuffix(m.Root, "/"))}
	switch m.Type {
	case "tmpfs", "ramfs":
		found.Boot, err = root.BootID()
		if err != nil {
			return found, err
		}
		fallthrough
	case "ext2", "ext3", "ext4", "btrfs", "zfs":
		// These derive the ID from their UUID. Most others use the device's number.
		var stat unix.Statfs_t
		err = unix.Fstatfs(fd, &stat)
		found.ID = fmt.Sprintf("%08x%08x", uint32(stat.Fsid.Val[0]), uint32(stat.Fsid.Val[1]))
	case "xfs":
		found.ID, err = fsuuid.Of(fd, m.Type)
	default:
		if unix.Major(m.Device) == 0 {
			found.ID = layout.Hash(m.Source) // which can hold a password
		}
	}
	return found, err
}
