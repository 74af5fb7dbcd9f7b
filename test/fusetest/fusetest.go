// Package fusetest mounts a tiny FUSE filesystem that a test can hang, break
// or kill. It needs root and /dev/fuse, and the test must run in a sandbox.
//
// The server is a copy of the test binary. Inside the test's own process it
// would deadlock with a fork, and a thread that waits on it would keep the
// process, and so the connection, alive for ever.
package fusetest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

// The filesystem holds one file and one empty directory, and cannot be changed.
// The kernel caches nothing, so each access reaches the server.
const (
	File     = "file"
	Contents = "canary\n"
	Subdir   = "subdir"
	// Type is what the mount table calls the filesystem.
	Type = "fuse.fusetest"
)

// FS controls a mounted filesystem. Each method has taken effect when it returns.
type FS struct {
	tb      testing.TB
	server  *exec.Cmd
	kill    sync.Once
	mu      sync.Mutex
	orders  io.Writer
	answers *bufio.Reader
}

// Mount mounts the filesystem on the directory dir. The test's cleanup kills the
// server, which releases all that wait on it, and unmounts it if it is still there.
func Mount(tb testing.TB, dir string) *FS {
	tb.Helper()
	dir, err := filepath.Abs(dir)
	if err != nil {
		tb.Fatal(err)
	}
	server := exec.Command("/proc/self/exe")
	server.Args = []string{"fusetest"}
	server.Env = append(os.Environ(), mountPointVar+"="+dir)
	server.Dir, server.Stderr = "/", os.Stderr
	orders, err := server.StdinPipe()
	if err != nil {
		tb.Fatal(err)
	}
	answers, err := server.StdoutPipe()
	if err != nil {
		tb.Fatal(err)
	}
	if err := server.Start(); err != nil {
		tb.Fatal(err)
	}
	f := &FS{tb: tb, server: server, orders: orders, answers: bufio.NewReader(answers)}
	var mounted mounts.Mount
	tb.Cleanup(func() {
		f.Kill()
		if m, isRoot, _ := mounts.At(dir); isRoot && m.Type == Type && m.Device == mounted.Device {
			if err := unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
				tb.Errorf("unmount %s: %v", dir, err)
			}
		}
	})
	f.Resume()
	mounted, _, err = mounts.At(dir)
	if err != nil {
		tb.Fatal(err)
	}
	return f
}

// Stop leaves requests unread. Their callers wait, but can be killed.
func (f *FS) Stop() { f.order(orderStop, 0) }

// Swallow reads requests and never answers them. Their callers survive SIGKILL
// until [FS.Kill].
func (f *FS) Swallow() { f.order(orderSwallow, 0) }

// Fail answers every request with errno.
func (f *FS) Fail(errno syscall.Errno) { f.order(orderServe, errno) }

// Resume answers requests again, apart from those that were swallowed.
func (f *FS) Resume() { f.order(orderServe, 0) }

// Requests returns how many requests that expect an answer have been read.
func (f *FS) Requests() int { return f.order(orderCount, 0) }

// Kill ends the server and leaves the mount dead: those that wait get
// ECONNABORTED, and every later access ENOTCONN. No other method may follow it.
func (f *FS) Kill() {
	f.kill.Do(func() {
		_ = f.server.Process.Kill() // it may have failed already
		_ = f.server.Wait()         // reports the signal
	})
}

func (f *FS) order(order byte, errno syscall.Errno) (requests int) {
	f.tb.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	_, err := f.orders.Write([]byte{order, byte(errno)})
	if err == nil {
		_, err = fmt.Fscanln(f.answers, &requests)
	}
	if err != nil {
		f.tb.Fatalf("the FUSE server is not running: %v", err)
	}
	return requests
}
