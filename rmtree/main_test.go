package rmtree_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/rmtree"
	tt "github.com/belay-storage/belay/test/treetest"
)

const conditionVar = "RMTREE_TEST_CONDITION"

// conditions are what a child process does to itself before it removes a tree.
var conditions = map[string]func(*rmtree.Options) error{
	"none":    func(*rmtree.Options) error { return nil },
	"dry run": func(o *rmtree.Options) error { o.DryRun = true; return nil },
	"complete scan": func(o *rmtree.Options) error {
		o.Scan = rmtree.ScanComplete
		return nil
	},
	"64 descriptors": func(*rmtree.Options) error {
		runtime.GOMAXPROCS(16)
		return unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: 64})
	},
	"openat2 missing":  func(*rmtree.Options) error { return failOpenat2(unix.ENOSYS) },
	"openat2 filtered": func(*rmtree.Options) error { return failOpenat2(unix.EPERM) },
}

func TestMain(m *testing.M) {
	condition := conditions[os.Getenv(conditionVar)]
	if condition == nil {
		tt.Main(m)
	}
	var options rmtree.Options
	err := condition(&options)
	if err == nil {
		_, err = rmtree.RemoveContext(context.Background(), os.Args[1], options)
	}
	if err != nil {
		fmt.Printf("%v (unsupported: %t)", err, errors.Is(err, errors.ErrUnsupported))
	}
}

func failOpenat2(errno unix.Errno) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_OPENAT2, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC,
		uintptr(unsafe.Pointer(program))); errno != 0 {
		return errno
	}
	return nil
}

// removeAsUser removes path in an unprivileged process, and checks that its
// error has the text want, or that there is none if that is empty.
func removeAsUser(t *testing.T, condition, path, want string) {
	t.Helper()
	self, err := os.Executable()
	tt.Must(t, err)
	cmd := exec.Command(self, path)
	cmd.Env = append(os.Environ(), conditionVar+"="+condition)
	tt.Unprivileged(cmd)
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), want) || want == "" && len(out) > 0 {
		t.Fatalf("got %.500q (%v), want %q", out, err, want)
	}
}

type reasons map[string]rmtree.Reason

func wantKept(t *testing.T, err error, want reasons) {
	t.Helper()
	got := reasons{}
	all := rmtree.Kept(err)
	for _, kept := range all {
		got[kept.Path] = kept.Reason
	}
	if !maps.Equal(got, want) || len(all) != len(want) {
		t.Fatalf("kept %v, want %v; the error is: %v", got, want, err)
	}
}

// eachScan runs a test of what must hold with the scan and without it.
func eachScan(t *testing.T, test func(t *testing.T, remove func(path string) error)) {
	t.Run("scan", func(t *testing.T) { test(t, rmtree.Remove) })
	t.Run("no scan", func(t *testing.T) { test(t, removeUnscanned) })
}

func removeUnscanned(path string) error {
	_, err := rmtree.RemoveContext(context.Background(), path, rmtree.Options{Scan: rmtree.ScanNone})
	return err
}

// grid is the paths of dirs directories with files files each.
func grid(root string, dirs, files int) (paths []string) {
	for i := range dirs * files {
		paths = append(paths, fmt.Sprintf("%s/d%d/f%d", root, i/files, i%files))
	}
	return paths
}
