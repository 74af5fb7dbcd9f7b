package mounts_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/sandbox"
)

const roleVar = "MOUNTS_TEST_ROLE"

// init plays the other processes of the tests. It runs on the main thread.
func init() {
	role := os.Getenv(roleVar)
	switch role {
	case "":
		return
	case "chroot":
		if unix.Chroot(".") != nil {
			os.Exit(1)
		}
	case "map":
		if _, err := unix.Mmap(3, 0, 1, unix.PROT_READ, unix.MAP_SHARED); err != nil || unix.Close(3) != nil {
			os.Exit(1)
		}
	}
	os.Stdout.WriteString("ready\n")
	if role == "lose-leader" {
		unix.Syscall(unix.SYS_EXIT, 0, 0, 0) //nolint:errcheck // does not return
	}
	_, _ = os.Stdin.Read(make([]byte, 1))
	os.Exit(0)
}

func TestMain(m *testing.M) { sandbox.Main(m) }

// failer is what testing.TB and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func mkdir(t failer, parts ...string) string {
	t.Helper()
	dir := filepath.Join(parts...)
	check(t, os.MkdirAll(dir, 0o755))
	return dir
}

func touch(t failer, parts ...string) string {
	t.Helper()
	file := filepath.Join(parts...)
	check(t, os.WriteFile(file, []byte("x"), 0o644))
	return file
}

func tmpfs(t failer, source string, parts ...string) string {
	t.Helper()
	dir := mkdir(t, parts...)
	check(t, unix.Mount(source, dir, "tmpfs", 0, ""))
	return dir
}

func bind(t failer, source, target string) string {
	t.Helper()
	check(t, unix.Mount(source, target, "", unix.MS_BIND, ""))
	return target
}

func setFlags(t failer, dir string, flags ...uintptr) {
	t.Helper()
	for _, f := range flags {
		check(t, unix.Mount("", dir, "", f, ""))
	}
}

// scratch is a tmpfs that goes, with all that is mounted on it, when the test ends.
func scratch(tb testing.TB) string {
	dir, err := filepath.EvalSymlinks(sandbox.Dir(tb))
	check(tb, err)
	tmpfs(tb, "scratch", dir)
	tb.Cleanup(func() { check(tb, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func at(t failer, path string) mounts.Mount {
	t.Helper()
	m, _, err := mounts.At(path)
	check(t, err)
	return m
}

func placeOf(t failer, path string) mounts.Place {
	t.Helper()
	place, _ := at(t, path).Place(path)
	return place
}

func read(t failer) mounts.Table {
	t.Helper()
	table, err := mounts.Read()
	check(t, err)
	return table
}

func scan(t failer) *mounts.Scan {
	t.Helper()
	s, err := mounts.ScanNamespaces(context.Background())
	check(t, err)
	check(t, s.Incomplete)
	return s
}

// spawn starts a process that waits, in dir, in a copy of this mount namespace.
func spawn(t *testing.T, role, dir string, files ...*os.File) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), roleVar+"="+role)
	cmd.Dir, cmd.ExtraFiles = dir, files
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	_, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { stop(cmd) })
	_, err = bufio.NewReader(out).ReadString('\n')
	check(t, err)
	return cmd
}

func stop(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

func procFile(cmd *exec.Cmd, name string) string {
	return "/proc/" + strconv.Itoa(cmd.Process.Pid) + "/" + name
}

// thread runs functions on a thread of its own, one at a time.
type thread chan func()

func newThread(t failer) thread {
	th := make(thread)
	go mounts.OnSpareThread(func() {
		for fn := range th {
			fn()
		}
	})
	t.Cleanup(func() { close(th) })
	return th
}

func (th thread) do(fn func() error) error {
	result := make(chan error)
	th <- func() { result <- fn() }
	return <-result
}

// refuse makes the kernel deny system calls to the calling thread.
func refuse(errno unix.Errno, calls ...uint32) error {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program))); errno != 0 {
		return errno
	}
	return nil
}

// kernel makes the calling thread see this kernel, or one that lacks the newer calls.
type kernel func() error

var kernels = map[string]kernel{
	"native": func() error { return nil },
	"old": func() error {
		return refuse(unix.ENOSYS, unix.SYS_STATMOUNT, unix.SYS_LISTMOUNT, unix.SYS_FANOTIFY_INIT, unix.SYS_NAME_TO_HANDLE_AT)
	},
	"filtered": func() error { return refuse(unix.EPERM, unix.SYS_STATMOUNT) },
}

func onEachKernel(t *testing.T, test func(t *testing.T, k kernel)) {
	for name, k := range kernels {
		t.Run(name, func(t *testing.T) { test(t, k) })
	}
}

// adopt applies k to the rest of the test, whose thread ends with it.
func (k kernel) adopt(t failer) {
	runtime.LockOSThread()
	check(t, k())
}
