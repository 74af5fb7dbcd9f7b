package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

// scan reads the namespaces, and is Busy when what it missed is unknown. A
// process that root may not inspect stays so for ever, as those outside a user
// namespace do. Its table is public and is read all the same, so it is no gap.
func scan(ctx context.Context) ([]mounts.Namespace, error) {
	result, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	if result.Incomplete != nil && !errors.Is(result.Incomplete, fs.ErrPermission) {
		return nil, busy("cannot tell what is mounted in other namespaces: " + result.Incomplete.Error())
	}
	return result.Namespaces, nil
}

// mountedIn tells a user where a mount is, and how to be rid of it.
func mountedIn(ns *mounts.Namespace, m mounts.Mount) string {
	switch {
	case ns.Self:
		return fmt.Sprintf("mounted at %s; unmount it", m.Path)
	case len(ns.Processes) == 0:
		return fmt.Sprintf("mounted at %s in mount namespace %d, which has no process; unmount that namespace's file", m.Path, ns.ID)
	default:
		return fmt.Sprintf("mounted at %s in the mount namespace of %s; stop that process, or unmount it there", m.Path, ns.Processes[0])
	}
}

// findUser describes a process that has a matching file open, or as its working
// or root directory. If there is none, the error is for one that it could not read.
func findUser(ctx context.Context, matches func(*unix.Statx_t) bool) (string, error) {
	pids, err := names("/proc")
	if err != nil {
		return "", err
	}
	var unread error
	for _, name := range pids {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		if err := ctx.Err(); err != nil {
			return "", err
		}
		file, err := openFileOf("/proc/"+name, matches)
		if file == "" && (err == nil || unread != nil) {
			continue
		}
		command, gone := os.ReadFile("/proc/" + name + "/comm")
		process := mounts.Process{PID: pid, Command: strings.TrimSuffix(string(command), "\n")}
		if file != "" {
			return fmt.Sprintf("%s has %q open", process, file), nil
		}
		if gone == nil {
			unread = fmt.Errorf("cannot read the open files of %s: %w", process, err)
		}
	}
	return "", unread
}

func openFileOf(process string, matches func(*unix.Statx_t) bool) (string, error) {
	// A process whose first thread has exited shows its files only in the others.
	if _, err := os.Readlink(process + "/cwd"); errors.Is(err, fs.ErrNotExist) {
		if threads, _ := names(process + "/task"); len(threads) > 1 {
			threads = slices.DeleteFunc(threads, func(thread string) bool { return thread == path.Base(process) })
			process += "/task/" + threads[0]
		}
	} else if errors.Is(err, fs.ErrPermission) {
		return "", unix.EACCES
	}
	links, err := names(process + "/fd")
	if err != nil && !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.ENOENT) {
		return "", err
	}
	for _, link := range append(links, "../cwd", "../root") {
		link = process + "/fd/" + link
		var stat unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE|unix.STATX_MNT_ID, &stat) == nil && matches(&stat) {
			if file, err := os.Readlink(link); err == nil {
				return file, nil
			}
		}
	}
	return "", nil
}

// unmountAll unmounts in order, and never lazily: that would hide a user of the
// volume from everything that looks for one.
func unmountAll(ctx context.Context, table mounts.Table) error {
	for _, m := range table {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := unix.Unmount(m.Path, unix.UMOUNT_NOFOLLOW)
		switch {
		case errors.Is(err, unix.EBUSY):
			user, _ := findUser(ctx, func(stat *unix.Statx_t) bool { return stat.Mnt_id == uint64(m.ID) })
			return busy(fmt.Sprintf("cannot unmount %s: %s", m.Path, cmp.Or(user, "a process or another mount uses it")))
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
			// It is gone already. If it is not, Clear finds it.
		case err != nil:
			return &fs.PathError{Op: "unmount", Path: m.Path, Err: err}
		}
	}
	return nil
}
