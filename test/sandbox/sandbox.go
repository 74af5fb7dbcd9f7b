// Package sandbox reruns a test binary in mount, network and PID namespaces of
// its own, so that its mounts and servers cannot reach the machine. A user
// other than root gets a user namespace too.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/worker"
)

const (
	stageVar   = "BELAY_SANDBOX"
	stageInit  = "init"
	stageTests = "tests"
)

// Main runs the tests inside the sandbox and exits. Call it from TestMain.
func Main(m *testing.M) {
	Enter()
	os.Exit(m.Run())
}

// Enter returns only inside the sandbox, where every mount starts private and
// TMPDIR is a directory that is deleted once the namespaces are gone.
func Enter() {
	worker.Main()
	var stage func() (int, error)
	switch os.Getenv(stageVar) {
	case stageTests:
		return
	case stageInit:
		stage = runInit
	default:
		stage = runOutside
	}
	code, err := stage()
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		code = 1
	}
	os.Exit(code)
}

// Dir returns a new directory that may be left holding mounts. Use it in place
// of t.TempDir, whose cleanup deletes through them.
func Dir(tb testing.TB) string {
	tb.Helper()
	if os.Getenv(stageVar) != stageTests {
		tb.Fatal("this package's TestMain must call sandbox.Main")
	}
	dir, err := os.MkdirTemp("", "")
	if err != nil {
		tb.Fatal(err)
	}
	return dir
}

// Skip skips the test, or fails it in CI, where everything must run.
func Skip(tb testing.TB, reason string) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatal("cannot run: " + reason)
	}
	tb.Skip(reason)
}

// NeedRoot skips a test that a user namespace cannot carry: one that needs
// loop devices, FUSE or other users.
func NeedRoot(tb testing.TB) {
	tb.Helper()
	ids, _ := os.ReadFile("/proc/self/uid_map")
	if os.Geteuid() != 0 || !strings.Contains(string(ids), "4294967295") {
		Skip(tb, "needs root")
	}
}

// NeedPrograms skips a test unless each program is on PATH.
func NeedPrograms(tb testing.TB, names ...string) {
	tb.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			Skip(tb, "needs "+name)
		}
	}
}

// Eventually waits until check returns nil, and fails with its last error if
// that takes so long that it cannot be a slow machine.
func Eventually(tb testing.TB, check func() error) {
	tb.Helper()
	deadline := time.Now().Add(90 * time.Second)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			tb.Fatal(err)
		}
		time.Sleep(pause)
	}
}

func rerun(stage string, env ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe")
	if self, err := os.Executable(); err == nil {
		cmd.Path = self
	}
	cmd.Args = os.Args
	cmd.Env = append(append(os.Environ(), stageVar+"="+stage), env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd
}

func runOutside() (int, error) {
	dir, err := os.MkdirTemp("", "belay")
	if err != nil {
		return 0, err
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return 0, err
	}
	// The machine may have a belay of its own, whose settings are not for tests.
	cmd := rerun(stageInit, "TMPDIR="+dir, "BELAY_SETTINGS="+os.DevNull, raceSettings(dir))
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
	}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	// Interrupts reach the tests through the process group; this process stays to clean up.
	signal.Notify(make(chan os.Signal, 1), unix.SIGINT, unix.SIGQUIT)
	runtime.LockOSThread() // Pdeathsig follows the thread
	err = cmd.Run()
	loop.Sweep() // the devices of the mounts that died with the namespace
	var exit *exec.ExitError
	if err != nil && !errors.As(err, &exit) {
		return 0, errors.Join(
			fmt.Errorf("cannot make namespaces: %w; allow unprivileged user namespaces, or run the tests as root", err),
			os.Remove(dir))
	}
	races := reportedRaces(dir)
	return cmd.ProcessState.ExitCode(), errors.Join(races, os.RemoveAll(dir)) //nolint:forbidigo // its mounts died with the namespace
}

// runInit is PID 1: it finishes the isolation, reaps orphans, and outlives the
// tests to detach the loop devices that they left.
func runInit() (int, error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return 0, fmt.Errorf("make mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return 0, fmt.Errorf("mount /proc: %w", err)
	}
	if err := raiseLoopback(); err != nil {
		return 0, fmt.Errorf("raise the loopback interface: %w", err)
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGINT, unix.SIGQUIT)
	cmd := rerun(stageTests)
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
		if pid == cmd.Process.Pid {
			return status.ExitStatus(), detachLoops(os.TempDir())
		}
	}
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}
