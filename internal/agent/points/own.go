package points

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
)

const (
	noGroup    = -1
	labelAttr  = "security.selinux"
	fileAccess = 0o660
	dirAccess  = 0o770 | unix.S_ISGID
)

// ownership is what every file of a volume is to be given.
type ownership struct {
	group int
	label string
}

// bookmark is where a walk was cut off, so that the next one can resume there. On a large
// volume, merely looking at the files that are already right can outlast the deadline.
type bookmark struct {
	mount int
	want  ownership
	// last is the path, by component, of the last entry that was finished.
	last []string
}

// missing drops from want what the file has already.
func (want ownership) missing(fd int, stat *unix.Stat_t) ownership {
	if access := accessFor(stat); int(stat.Gid) == want.group && stat.Mode&access == access {
		want.group = noGroup
	}
	if want.label != "" {
		value := make([]byte, 4096)
		n, err := unix.Getxattr(byDescriptor(fd), labelAttr, value)
		if errors.Is(err, unix.ENOTSUP) || err == nil && sameLabel(unix.ByteSliceToString(value[:n]), want.label) {
			want.label = ""
		}
	}
	return want
}

func accessFor(stat *unix.Stat_t) uint32 {
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return dirAccess
	case unix.S_IFLNK:
		return 0
	default:
		return fileAccess
	}
}

func (want ownership) give(fd int, stat *unix.Stat_t) error {
	want = want.missing(fd, stat)
	if want.label != "" {
		// As on NFS, a filesystem may have one label for all its files.
		if err := unix.Setxattr(byDescriptor(fd), labelAttr, []byte(want.label+"\x00"), 0); err != nil && !errors.Is(err, unix.ENOTSUP) {
			return fmt.Errorf("set the SELinux label %s: %w", want.label, err)
		}
	}
	if want.group == noGroup {
		return nil
	}
	err := unix.Fchownat(fd, "", -1, want.group, unix.AT_EMPTY_PATH)
	// The mode is set even if it was right, because chown drops set-ID bits.
	if access := accessFor(stat); err == nil && access != 0 {
		err = unix.Chmod(byDescriptor(fd), stat.Mode&0o7777|access)
	}
	if err != nil {
		return fmt.Errorf("apply fsGroup %d: %w; let root change the file, or drop fsGroup from the workload", want.group, err)
	}
	return nil
}

// own gives a group and a label to the volume whose top directory is fd. That directory is
// changed last, so if it is right, the whole walk has finished.
func (h *Host) own(ctx context.Context, point layout.Point, fd int, mount int, want ownership, groupAlways bool) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	need := want.missing(fd, &stat)
	if groupAlways {
		need.group = want.group
	}
	if need == (ownership{group: noGroup}) {
		return nil
	}
	h.mu.Lock()
	earlier := h.walks[point]
	delete(h.walks, point)
	h.mu.Unlock()
	w := walk{bookmark: bookmark{mount: mount, want: need}}
	if earlier.mount == mount && earlier.want == need {
		w.last = earlier.last
	}
	err := w.visit(ctx, fd, nil, slices.Clone(w.last))
	if err != nil {
		h.mu.Lock()
		h.walks[point] = w.bookmark
		h.mu.Unlock()
	}
	return err
}

type walk struct{ bookmark }

// visit changes what is beneath fd and then fd itself. It passes over all up to
// and including the entry at resume, which is relative to fd.
func (w *walk) visit(ctx context.Context, fd int, at, resume []string) error {
	fail := func(err error) error { return fmt.Errorf("file /%s of the volume: %w", path.Join(at...), err) }
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return fail(err)
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		list, err := names(byDescriptor(fd))
		if err != nil {
			return fail(err)
		}
		for _, name := range list {
			var rest []string
			if len(resume) > 0 && name <= resume[0] {
				rest = resume[1:]
				if name < resume[0] || len(rest) == 0 {
					continue
				}
			}
			if err := w.visitEntry(ctx, fd, append(at, name), rest); err != nil {
				return err
			}
		}
	}
	if err := w.want.give(fd, &stat); err != nil {
		return fail(err)
	}
	return nil
}

func (w *walk) visitEntry(ctx context.Context, dir int, at, resume []string) error {
	// Checking and opening are one call, so neither a symlink nor a mount that
	// arrives between them can be entered.
	fd, err := openBeneath(dir, at[len(at)-1], unix.O_NOFOLLOW, unix.RESOLVE_NO_XDEV)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.EXDEV):
	case err != nil:
		return fmt.Errorf("file /%s of the volume: %w", path.Join(at...), err)
	default:
		defer unix.Close(fd)
		if err := w.visit(ctx, fd, at, resume); err != nil {
			return err
		}
	}
	w.last = append(w.last[:0], at...)
	return ctx.Err()
}

// openBeneath returns an O_PATH descriptor of a file that is not outside dir.
func openBeneath(dir int, name string, flags, resolve uint64) (int, error) {
	how := unix.OpenHow{
		Flags:   flags | unix.O_PATH | unix.O_CLOEXEC,
		Resolve: resolve | unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS,
	}
	// A rename or a mount anywhere on the machine makes the lookup of ".." fail with EAGAIN.
	const attempts = 128
	for attempt := 1; ; attempt++ {
		fd, err := unix.Openat2(dir, name, &how)
		if attempt == attempts || !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}
