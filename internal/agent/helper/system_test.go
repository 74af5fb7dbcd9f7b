//go:build system

package helper

import (
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/linux/worker"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/sandbox"
)

// hang starts a publish whose thread in the helper no signal can end.
func (f fixture) hang(ctx context.Context) <-chan error {
	sandbox.NeedRoot(f.tb)
	dir := sandbox.Dir(f.tb)
	server := fusetest.Mount(f.tb, dir)
	server.Swallow()
	before := server.Requests()
	attributes := map[string]string{builtin.AttrPath: dir + "/" + fusetest.Subdir}
	done := inBackground(func() error {
		return f.driver(builtin.HostPath).Publish(ctx, driver.MountRequest{
			Volume: model.DriverVolume{Handle: "v", Attributes: attributes}, TargetPath: f.root + "/target",
		})
	})
	sandbox.Eventually(f.tb, func() error {
		if server.Requests() == before {
			return os.ErrNotExist
		}
		return nil
	})
	return done
}

func TestStuckThreadDelaysNoOtherVolumeAndNoClose(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	done := f.hang(ctx)
	f.must(f.create(t.Context(), "other"))
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	err := f.driver(builtin.HostPath).Unpublish(t.Context(), driver.UnmountRequest{Handle: "v", Path: f.root + "/target"})
	if driver.CodeOf(err) != driver.Busy {
		t.Fatalf("got %v, want Busy", err)
	}
	f.Close()
}

func TestHelperKilledWithAStuckThreadIsReplaced(t *testing.T) {
	f := newFixture(t)
	pid := f.pid()
	done := f.hang(t.Context())
	f.must(unix.Kill(pid, unix.SIGKILL))
	if err := <-done; !errors.Is(err, errDied) {
		t.Fatal(err)
	}
	if f.pid() == pid {
		t.Fatal("the dead helper answered")
	}
}

// This keeps a statter's Run on its process's first thread.
func init() {
	if os.Args[0] == "statter" {
		runtime.LockOSThread()
	}
}

var statter = worker.Register(worker.Kind{Name: "statter", Run: func(_ *net.UnixConn, args []string) int {
	_, _ = os.Stat(args[0])
	return 0
}})

func TestWorkerKilledWithItsFirstThreadStuckIsSeenToBeDead(t *testing.T) {
	sandbox.NeedRoot(t)
	f, dir := newFixture(t), sandbox.Dir(t)
	server := fusetest.Mount(t, dir)
	server.Swallow()
	before := server.Requests()
	process, err := statter.Start(dir + "/" + fusetest.Subdir)
	f.must(err)
	defer process.Close()
	sandbox.Eventually(t, func() error {
		if server.Requests() == before {
			return os.ErrNotExist
		}
		return nil
	})
	if process.Dead() {
		t.Fatal("it is only stuck, and counts as dead")
	}
	f.must(process.Signal(unix.SIGKILL))
	if !process.Dead() {
		t.Fatal("it was killed, and counts as alive")
	}
}
