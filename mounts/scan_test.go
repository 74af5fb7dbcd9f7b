package mounts_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/sandbox"
)

// heldBy mounts a tmpfs that then lasts only in the namespace of a new process.
func heldBy(t *testing.T, role string) (*exec.Cmd, mounts.Mount) {
	dir := scratch(t)
	held := at(t, tmpfs(t, "held", dir, "held"))
	cmd := spawn(t, role, mkdir(t, dir, "jail"))
	check(t, unix.Unmount(held.Path, 0))
	return cmd, held
}

func wantOnlyCopy(t *testing.T, s *mounts.Scan, held mounts.Mount, pids ...int) {
	t.Helper()
	copies := s.MountsOf(held.Origin())
	if len(copies) != 1 || copies[0].Mount.Path != held.Path || copies[0].Namespace.Self {
		t.Fatalf("copies: %+v", copies)
	}
	got := copies[0].Namespace.Processes
	if !slices.EqualFunc(got, pids, func(p mounts.Process, pid int) bool { return p.PID == pid && p.Command != "" }) {
		t.Errorf("held by %v, want %v", got, pids)
	}
}

func TestScanFindsAMountThatAnotherNamespaceKeeps(t *testing.T) {
	for _, role := range []string{"wait", "chroot", "lose-leader"} {
		t.Run(role, func(t *testing.T) {
			cmd, held := heldBy(t, role)
			sandbox.Eventually(t, func() error {
				if _, err := os.Readlink(procFile(cmd, "ns/mnt")); err == nil && role == "lose-leader" {
					return errors.New("the first thread is alive")
				}
				return nil
			})
			s := scan(t)
			wantOnlyCopy(t, s, held, cmd.Process.Pid)
			if own := s.Namespaces[0]; !own.Self || !slices.Equal(own.Mounts, read(t)) {
				t.Errorf("the first namespace is %+v", own)
			}
			table, err := mounts.ReadPID(cmd.Process.Pid)
			if sees := len(table.Under(held.Path)) == 1; err != nil || sees == (role == "chroot") {
				t.Errorf("the process's own table: %+v, %v", table, err)
			}
		})
	}
}

func TestScanFindsAThreadThatUnshared(t *testing.T) {
	held := at(t, tmpfs(t, "held", scratch(t), "held"))
	th := newThread(t)
	check(t, th.do(func() error { return unix.Unshare(unix.CLONE_NEWNS) }))
	check(t, unix.Unmount(held.Path, 0))
	wantOnlyCopy(t, scan(t), held, os.Getpid())

	var s *mounts.Scan
	check(t, th.do(func() (err error) { s, err = mounts.ScanNamespaces(t.Context()); return err }))
	if copies := s.MountsOf(held.Origin()); len(copies) != 1 || !copies[0].Namespace.Self {
		t.Errorf("to the thread itself: %+v", copies)
	}
}

func TestScanFindsANamespaceBoundToAFile(t *testing.T) {
	// The kernel binds only a namespace with a higher ID than the binder's. Some
	// versions number them per CPU, so each CPU gets a turn at making one.
	var allowed unix.CPUSet
	check(t, unix.SchedGetaffinity(0, &allowed))
	runtime.LockOSThread()
	for cpu := range 1024 {
		var one unix.CPUSet
		if one.Set(cpu); !allowed.IsSet(cpu) || unix.SchedSetaffinity(0, &one) != nil {
			continue
		}
		cmd, held := heldBy(t, "wait")
		if unix.Mount(procFile(cmd, "ns/mnt"), touch(t, scratch(t), "pin"), "", unix.MS_BIND, "") == nil {
			stop(cmd)
			if _, err := unix.Openat2(unix.AT_FDCWD, "", &unix.OpenHow{Resolve: mounts.ResolveCached}); errors.Is(err, unix.EINVAL) {
				sandbox.Skip(t, "needs Linux 5.12")
			}
			wantOnlyCopy(t, scan(t), held)
			return
		}
	}
	t.Fatal("no namespace could be bound")
}

func TestExitedProcessesLeaveTheScanComplete(t *testing.T) {
	zombie, held := heldBy(t, "wait")
	check(t, zombie.Process.Kill())
	check(t, unix.Waitid(unix.P_PID, zombie.Process.Pid, nil, unix.WEXITED|unix.WNOWAIT, nil))
	if copies := scan(t).MountsOf(held.Origin()); len(copies) > 0 {
		t.Errorf("a zombie holds %+v", copies)
	}
	for _, pid := range []int{zombie.Process.Pid, 0, -1, 1 << 30} {
		if _, err := mounts.ReadPID(pid); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("process %d: %v", pid, err)
		}
	}

	churned := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 60 && err == nil; i++ {
			cmd := exec.Command("/proc/self/exe")
			cmd.Env = append(os.Environ(), roleVar+"=chroot")
			cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
			err = cmd.Run()
		}
		churned <- err
	}()
	for len(churned) == 0 {
		scan(t)
		usage(t)
	}
	check(t, <-churned)
}

func TestScanFindsMountPointsAndSourcesThroughBinds(t *testing.T) {
	dir := scratch(t)
	view := bind(t, mkdir(t, dir, "tree"), mkdir(t, dir, "view"))
	point := tmpfs(t, "point", view, "point")
	bound := bind(t, mkdir(t, dir, "tree/source"), mkdir(t, dir, "bound"))
	stale := bind(t, mkdir(t, dir, "tree/again"), mkdir(t, dir, "stale"))
	check(t, os.Remove(dir+"/tree/again"))
	cmd := spawn(t, "wait", "/")
	for _, path := range []string{point, bound, stale, view} {
		check(t, unix.Unmount(path, 0))
	}
	s := scan(t)
	paths := func(entries []mounts.Entry) (paths []string) {
		for _, e := range entries {
			if e.Namespace != s.NamespaceOf(cmd.Process.Pid) {
				t.Errorf("%s is in namespace %d", e.Mount.Path, e.Namespace.ID)
			}
			paths = append(paths, e.Mount.Path)
		}
		slices.Sort(paths)
		return paths
	}
	for name, want := range map[string]struct{ on, of []string }{
		"tree":        {[]string{point}, []string{bound, view}},
		"tree/point":  {on: []string{point}},
		"tree/source": {of: []string{bound}},
		"tree/again":  {},
		"tree/poin":   {},
	} {
		place := placeOf(t, mkdir(t, dir, name))
		if on, of := paths(s.MountsOn(place)), paths(s.MountsOf(place)); !slices.Equal(on, want.on) || !slices.Equal(of, want.of) {
			t.Errorf("%s: mounts on it %v and of it %v, want %v", name, on, of, want)
		}
	}
}

func TestScansHeedTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := mounts.ScanNamespaces(ctx); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	if _, err := mounts.ScanUsage(ctx); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestProcessQuotesAnUnprintableName(t *testing.T) {
	for name, want := range map[string]string{"postgres": "postgres (pid 12)", "a\x1b\n": `"a\x1b\n" (pid 12)`} {
		if got := (mounts.Process{PID: 12, Command: name}).String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
