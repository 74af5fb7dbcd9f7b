package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// task is the directory of a thread or a process in /proc.
type task string

// self is the calling thread, which may have left its process's namespace.
const self task = "/proc/thread-self"

var errExited = fmt.Errorf("no such process: %w", fs.ErrNotExist)

// exited recognises the ways in which /proc says that a task is gone. A zombie
// still has a mountinfo file, but opening it gives EINVAL.
func exited(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL)
}

func processDir(pid int) task { return task("/proc/" + strconv.Itoa(pid)) }

// threadsOf lists the first thread first.
func threadsOf(pid int) ([]task, error) {
	dir := processDir(pid).file("task/")
	names, err := list(dir)
	threads := make([]task, len(names))
	for i, name := range names {
		threads[i] = task(dir + name)
	}
	return threads, err
}

func listPIDs() ([]int, error) {
	names, err := list("/proc")
	var pids []int
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// describe reads comm, because cmdline waits on the process's memory, which a
// hung filesystem can hold locked.
func describe(pid int) Process {
	comm, _ := readFile(processDir(pid).file("comm")) // a process that is gone has no name
	return Process{PID: pid, Command: strings.TrimSuffix(comm, "\n")}
}

func (t task) file(name string) string { return string(t) + "/" + name }

// gone reports whether the task has exited, even if it is another user's zombie,
// for which most files give a denial.
func (t task) gone() bool {
	fd, err := open(t.file("mountinfo"), unix.O_RDONLY)
	if err == nil {
		unix.Close(fd)
	}
	return exited(err)
}

func (t task) table() (Table, error) {
	text, err := readFile(t.file("mountinfo"))
	if err != nil {
		return nil, err
	}
	return parse(text)
}

func (t task) namespace() (uint64, error) {
	link, err := readlink(t.file("ns/mnt"))
	if err != nil {
		return 0, err
	}
	id, ok := namespaceID(link)
	if !ok {
		return 0, fmt.Errorf("%s: %q names no mount namespace", t, link)
	}
	return id, nil
}

// sharesFilesystem reports whether two threads have one root and working
// directory, and so one mount namespace. The kernel says that many times as fast
// as /proc does. If it will not, the answer is no.
func (t task) sharesFilesystem(other task) bool {
	const kcmpFS = 3
	a, errA := strconv.Atoi(path.Base(string(t)))
	b, errB := strconv.Atoi(path.Base(string(other)))
	if errA != nil || errB != nil || !procHasOwnPIDs() {
		return false
	}
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(a), uintptr(b), kcmpFS, 0, 0, 0)
	return errno == 0 && order == 0
}

// procHasOwnPIDs is false if /proc numbers tasks as an outer PID namespace does.
var procHasOwnPIDs = sync.OnceValue(func() bool {
	status, _ := readFile("/proc/self/status")
	return strings.Contains(status, "\nNSpid:\t"+strconv.Itoa(unix.Getpid())+"\n")
})

// namespaceID parses a name such as "mnt:[4026531841]".
func namespaceID(name string) (uint64, bool) {
	digits, ok := strings.CutPrefix(name, "mnt:[")
	id, err := strconv.ParseUint(strings.TrimSuffix(digits, "]"), 10, 64)
	return id, ok && err == nil
}

// mountID returns the mount that a descriptor is on, without asking its filesystem.
func (t task) mountID(fd string) (int, error) {
	name := t.file("fdinfo/" + fd)
	text, err := readFile(name)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(text, "\nmnt_id:\t")
	digits, _, _ := strings.Cut(rest, "\n")
	id, err := strconv.Atoi(digits)
	if err != nil {
		return 0, fmt.Errorf("%s gives no mount ID", name)
	}
	return id, nil
}

// The functions below avoid package os, which would add each file to the runtime's poller
// and so double the system calls of a scan.

func open(path string, flags int) (int, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
		if !errors.Is(err, unix.EINTR) {
			return fd, pathError("open", path, err)
		}
	}
}

func readFile(path string) (string, error) {
	fd, err := open(path, unix.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	text, err := readAll(fd)
	return text, pathError("read", path, err)
}

// buffers are reused, so that a large table is not copied each time its buffer grows.
// /proc gives no sizes.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

func readAll(fd int) (string, error) {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	data := (*buffer)[:0]
	for {
		if len(data) == cap(data) {
			data = slices.Grow(data, max(len(data), 8<<10))
			*buffer = data
		}
		n, err := unix.Read(fd, data[len(data):cap(data)])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return "", err
		case n == 0:
			return string(data), nil
		default:
			data = data[:len(data)+n]
		}
	}
}

func readlink(path string) (string, error) {
	var buf [unix.PathMax]byte
	n, err := unix.Readlink(path, buf[:])
	if err != nil {
		return "", pathError("readlink", path, err)
	}
	return string(buf[:n]), nil
}

func list(dir string) ([]string, error) {
	fd, err := open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var names []string
	var buf [8 << 10]byte
	for {
		n, err := unix.Getdents(fd, buf[:])
		if err != nil || n == 0 {
			return names, pathError("list", dir, err)
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
