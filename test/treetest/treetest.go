// Package treetest builds directory trees and mounts for tests of deletion,
// and checks what is left of them. Its callers run in package sandbox.
package treetest

import (
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/sandbox"
)

const (
	canary  = "somebody's only copy"
	idleVar = "TREETEST_IDLE"
)

// Main is sandbox.Main for a package that uses Idle.
func Main(m *testing.M) {
	if os.Getenv(idleVar) != "" {
		os.Stdout.Close()
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}
	sandbox.Main(m)
}

// Must fails the test on an error.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Enter makes a new tmpfs the working directory, and fills it as Make does.
func Enter(tb testing.TB, paths ...string) string {
	tb.Helper()
	dir := sandbox.Dir(tb)
	Tmpfs(tb, dir)
	tb.Cleanup(func() { Must(tb, unix.Unmount(dir, unix.MNT_DETACH)) })
	tb.Chdir(dir)
	Make(tb, paths...)
	return dir
}

// Make makes a directory of each path that ends in a slash, and a canary file
// of each other.
func Make(tb testing.TB, paths ...string) {
	tb.Helper()
	for _, path := range paths {
		Must(tb, os.MkdirAll(filepath.Dir(path), 0o755))
		if !strings.HasSuffix(path, "/") {
			Must(tb, os.WriteFile(path, []byte(canary), 0o644))
		}
	}
}

// Intact checks that each canary file still has its bytes.
func Intact(tb testing.TB, paths ...string) {
	tb.Helper()
	for _, path := range paths {
		if data, err := os.ReadFile(path); string(data) != canary {
			tb.Fatalf("%s is lost: it holds %q (%v)", path, data, err)
		}
	}
}

// Only checks that dir holds exactly these paths, written as for Make, and the
// directories that lead to them.
func Only(tb testing.TB, dir string, want ...string) {
	tb.Helper()
	var got []string
	Must(tb, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		if last := len(got) - 1; last >= 0 && got[last] == filepath.Dir(path)+"/" {
			got = got[:last]
		}
		if entry.IsDir() {
			path += "/"
		}
		got = append(got, path)
		return nil
	}))
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		tb.Fatalf("%s holds %q, want %q", dir, got, want)
	}
}

// Tmpfs mounts a new filesystem on dir, and fills it as Make does.
func Tmpfs(tb testing.TB, dir string, paths ...string) {
	tb.Helper()
	Must(tb, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	for _, path := range paths {
		Make(tb, dir+"/"+path)
	}
}

// Bind binds source, with the mounts beneath it, on target.
func Bind(tb testing.TB, source, target string) {
	tb.Helper()
	Must(tb, unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""))
}

// Share makes a mount shared.
func Share(tb testing.TB, path string) {
	tb.Helper()
	Must(tb, unix.Mount("", path, "", unix.MS_SHARED, ""))
}

// Idle starts a process that does nothing until it is stopped or the test
// ends. Its working directory is "/" unless prepare sets another.
func Idle(tb testing.TB, prepare func(*exec.Cmd)) (pid int, stop func()) {
	tb.Helper()
	self, err := os.Executable()
	Must(tb, err)
	cmd := exec.Command(self)
	cmd.Dir, cmd.Env = "/", append(os.Environ(), idleVar+"=1")
	prepare(cmd)
	stdin, err := cmd.StdinPipe()
	Must(tb, err)
	stdout, err := cmd.StdoutPipe()
	Must(tb, err)
	Must(tb, cmd.Start())
	_, err = io.Copy(io.Discard, stdout)
	Must(tb, err)
	stop = func() {
		stdin.Close()
		_ = cmd.Wait() // fails when it is called again
	}
	tb.Cleanup(stop)
	return cmd.Process.Pid, stop
}

// Container starts an idle process with a copy of the current mounts, and then
// unmounts the given paths here, so that they are mounts only there.
func Container(tb testing.TB, onlyThere ...string) (pid int, stop func()) {
	tb.Helper()
	pid, stop = Idle(tb, func(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS} })
	for _, path := range onlyThere {
		Must(tb, unix.Unmount(path, 0))
	}
	return pid, stop
}

// Unprivileged has a command run with no capabilities, as the owner of the
// test's files.
func Unprivileged(cmd *exec.Cmd) {
	const user = 1000
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: user, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: user, HostID: os.Getegid(), Size: 1}},
	}
}
