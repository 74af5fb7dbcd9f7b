package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// localTypes answer statx from memory, and can hold a device node.
var localTypes = map[string]bool{
	"devtmpfs": true, "tmpfs": true, "ramfs": true, "rootfs": true, "overlay": true, "ext2": true, "ext3": true,
	"ext4": true, "xfs": true, "btrfs": true, "f2fs": true, "bcachefs": true, "zfs": true, "squashfs": true, "erofs": true,
}

// inspector reads what processes hold from /proc.
type inspector struct {
	scan   *Scan
	mounts map[int]*Mount
}

func newInspector(scan *Scan) inspector {
	in := inspector{scan, map[int]*Mount{}}
	for _, ns := range scan.Namespaces {
		for i := range ns.Mounts {
			in.mounts[ns.Mounts[i].ID] = &ns.Mounts[i]
		}
	}
	return in
}

// holder is one process under inspection.
type holder struct {
	inspector
	task    task
	process Process
	found   func(Use)
}

func (in inspector) inspect(pid int, found func(Use)) error {
	threads, err := threadsOf(pid)
	if err != nil {
		return unlessExited(err)
	}
	for _, thread := range threads {
		if thread.gone() {
			continue
		}
		// Only this form of a thread's directory has map_files.
		h := holder{in, task("/proc/" + filepath.Base(string(thread))), describe(pid), found}
		// Mappings come last, as reading them is what can block.
		err := cmp.Or(
			h.link(WorkingDirectory, "cwd"), h.link(RootDirectory, "root"), h.link(Executable, "exe"),
			h.descriptors(), h.mappings())
		// If the thread went meanwhile, the next has what it could not show.
		if !thread.gone() {
			return err
		}
	}
	return nil
}

func unlessExited(err error) error {
	if exited(err) {
		return nil
	}
	return err
}

func (h holder) link(kind UseKind, name string) error {
	use, err := h.follow(kind, name)
	if err == nil {
		h.found(use)
	}
	return unlessExited(err)
}

// follow opens a link with O_PATH, which does not reach the file's filesystem.
func (h holder) follow(kind UseKind, name string) (Use, error) {
	fd, err := open(h.task.file(name), unix.O_PATH)
	if err != nil {
		return Use{}, err
	}
	defer unix.Close(fd)
	return h.resolve(kind, self, strconv.Itoa(fd))
}

func (h holder) descriptors() error {
	fds, err := list(h.task.file("fd"))
	if err != nil {
		return unlessExited(err)
	}
	for _, fd := range fds {
		use, err := h.resolve(OpenFile, h.task, fd)
		if err == nil && use.MountID != 0 {
			h.found(use)
		} else if unlessExited(err) != nil {
			return err
		}
	}
	return nil
}

// resolve describes a descriptor of owner. It gives no mount for a socket, a
// pipe and the like.
func (h holder) resolve(kind UseKind, owner task, fd string) (Use, error) {
	use := Use{Process: h.process, Kind: kind}
	link := owner.file("fd/" + fd)
	var err error
	use.Path, err = readlink(link)
	// A file too deep to have a name still holds its mount.
	if !errors.Is(err, unix.ENAMETOOLONG) && (err != nil || !strings.HasPrefix(use.Path, "/")) {
		return use, err
	}
	use.MountID, err = owner.mountID(fd)
	if err != nil {
		return use, err
	}
	m := h.mounts[use.MountID]
	if m != nil {
		use.Place = placeOf(*m, use.Path)
	}
	// Nothing but statx tells the device of a mount that is in no table.
	if m == nil || localTypes[m.Type] {
		var stat unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, 0, &stat) == nil {
			if m == nil {
				use.Place.Device, use.Inode = unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino
			}
			if stat.Mode&unix.S_IFMT == unix.S_IFBLK {
				use.BlockDevice = unix.Mkdev(stat.Rdev_major, stat.Rdev_minor)
			}
		}
	}
	return use, nil
}

// placeOf falls back on the mount's root when the name does not lie beneath the mount.
func placeOf(m Mount, name string) Place {
	if place, ok := m.Place(name); ok {
		return place
	}
	return m.Origin()
}

func (h holder) mappings() error {
	text, err := readFile(h.task.file("maps"))
	if err != nil {
		return unlessExited(err)
	}
	seen := map[string]bool{}
	for line := range strings.SplitSeq(text, "\n") {
		// The fields are: addresses, permissions, offset, and device, inode and name.
		fields := strings.SplitN(line, " ", 4)
		if len(fields) < 4 || seen[fields[3]] {
			continue
		}
		file := fields[3]
		seen[file] = true
		_, name, ok := strings.Cut(file, " /")
		if !ok {
			continue
		}
		var start, end uint64
		var major, minor uint32
		if _, err := fmt.Sscanf(fields[0]+" "+file, "%x-%x %x:%x", &start, &end, &major, &minor); err != nil {
			return fmt.Errorf("%s: %q: %w", h.task.file("maps"), line, err)
		}
		use, err := h.follow(MappedFile, fmt.Sprintf("map_files/%x-%x", start, end))
		if err != nil {
			use = h.mappingByName("/"+strings.ReplaceAll(name, `\012`, "\n"), unix.Mkdev(major, minor))
		}
		h.found(use)
	}
	return nil
}

// mappingByName serves callers other than the machine's root, who alone may follow map_files.
func (h holder) mappingByName(name string, device uint64) Use {
	use := Use{Process: h.process, Kind: MappedFile, Path: name, Place: Place{Device: device}}
	if ns := h.scan.NamespaceOf(h.process.PID); ns != nil {
		if m, ok := ns.Mounts.Holding(name); ok && m.Device == device {
			use.MountID, use.Place = m.ID, placeOf(m, name)
		}
	}
	return use
}
