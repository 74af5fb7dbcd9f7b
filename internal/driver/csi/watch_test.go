package csi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// watched remembers the latest news of each driver.
type watched struct {
	*Watcher
	t       *testing.T
	mu      sync.Mutex
	drivers map[string]*driver.Connected
}

func watch(t *testing.T, dir string) *watched {
	w := &watched{t: t, drivers: map[string]*driver.Connected{}}
	var err error
	w.Watcher, err = Watch(dir, slog.New(slog.DiscardHandler), noSecrets, func(name string, d *driver.Connected) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.drivers[name] = d
	})
	must(t, err)
	t.Cleanup(w.Close)
	return w
}

func (w *watched) current() *driver.Connected {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.drivers[testdriver.DefaultName]
}

// await waits until the test driver's info passes a check. A driver that is gone
// has the zero info.
func (w *watched) await(check func(model.DriverInfo) bool) (d *driver.Connected) {
	w.t.Helper()
	sandbox.Eventually(w.t, func() error {
		var info model.DriverInfo
		if d = w.current(); d != nil {
			info = d.Info
		}
		if !check(info) {
			return fmt.Errorf("the driver is %+v, and the sockets are %+v", info, w.Sockets())
		}
		return nil
	})
	return d
}

func connected(info model.DriverInfo) bool { return info.Name != "" }
func gone(info model.DriverInfo) bool      { return info.Name == "" }

func onNode(id string) func(model.DriverInfo) bool {
	return func(info model.DriverInfo) bool { return info.NodeID == id }
}

func (w *watched) awaitErr(name, want string) {
	w.t.Helper()
	sandbox.Eventually(w.t, func() error {
		sockets := w.Sockets()
		if !slices.ContainsFunc(sockets, func(s Socket) bool { return filepath.Base(s.Path) == name && strings.Contains(s.Err, want) }) {
			return fmt.Errorf("the sockets are %+v; want %s to say %q", sockets, name, want)
		}
		return nil
	})
}

func TestSettlesWithEachSocketTriedAndExplained(t *testing.T) {
	t.Parallel()
	dir := sandbox.Dir(t)
	at := func(name string) string { return filepath.Join(dir, name) }
	mute, err := net.Listen("unix", at("a-mute.sock"))
	must(t, err)
	defer mute.Close()
	must(t, unix.Mknod(at("stale.sock"), unix.S_IFSOCK|0o600, 0))
	must(t, unix.Mkfifo(at("fifo.sock"), 0o600))
	must(t, os.Symlink("nowhere", at("dangling.sock")))
	must(t, os.WriteFile(at("README"), nil, 0o600))
	testdriver.Start(t, testdriver.Config{Socket: at("good.sock")})
	testdriver.Start(t, testdriver.Config{Socket: at("builtin.sock"), Name: builtin.Disk})
	testdriver.Start(t, testdriver.Config{Socket: at("invalid.sock"), Name: "../escape"})

	w := watch(t, dir)
	w.await(connected)
	<-w.Settled()
	for name, want := range map[string]string{
		"a-mute.sock": "not answered", "stale.sock": "nothing listens", "fifo.sock": "not a socket",
		"dangling.sock": "link to nowhere", "builtin.sock": "built-in", "invalid.sock": "not valid",
	} {
		w.awaitErr(name, want)
	}
	w.Close()
	if sockets := w.Sockets(); len(sockets) != 7 || len(w.drivers) != 1 {
		t.Errorf("the sockets are %+v and the drivers %v", sockets, w.drivers)
	}
}

func TestDriverIsAnnouncedBeforeSettled(t *testing.T) {
	d := testdriver.Start(t, testdriver.Config{})
	w := watch(t, filepath.Dir(d.Config.Socket))
	if <-w.Settled(); w.current() == nil {
		t.Fatal(w.Sockets())
	}
}

func TestFollowsADriverThroughLateStartRestartAndRemoval(t *testing.T) {
	dir := filepath.Join(sandbox.Dir(t), strings.Repeat("long", 50))
	must(t, os.Mkdir(dir, 0o755))
	w := watch(t, dir)
	<-w.Settled()
	d := testdriver.Start(t, testdriver.Config{
		Socket: filepath.Join(dir, "test.sock"),
		Faults: []testdriver.Fault{{Method: testdriver.Probe, Lie: true}},
	})
	if w.awaitErr("test.sock", "not ready"); w.current() != nil {
		t.Error("a driver that is not ready was announced")
	}
	d.Clear()
	old := w.await(func(info model.DriverInfo) bool { return info.Stages })

	d.Kill()
	w.await(gone)
	d.Config.Faults, d.Config.NoStage = nil, true
	d.Restart()
	w.await(func(info model.DriverInfo) bool { return connected(info) && !info.Stages })
	if old.Driver.Unstage(t.Context(), driver.UnmountRequest{Handle: "v", Path: dir}) == nil || len(d.Calls()) > 0 {
		t.Error("a call made with the old capabilities reached the new driver")
	}

	must(t, os.Remove(d.Config.Socket))
	if w.await(gone); len(w.Sockets()) > 0 {
		t.Error(w.Sockets())
	}
}

// The socket's file never changes here, so no event tells of the driver.
func TestFindsADriverThatListensLongAfterBinding(t *testing.T) {
	dir := sandbox.Dir(t)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	socket := os.NewFile(uintptr(fd), "socket")
	defer socket.Close()
	must(t, unix.Bind(fd, &unix.SockaddrUnix{Name: filepath.Join(dir, "slow.sock")}))
	w := watch(t, dir)
	w.awaitErr("slow.sock", "nothing listens")

	must(t, unix.Listen(fd, 1))
	listener, err := net.FileListener(socket)
	must(t, err)
	first := serveScripted(t, listener)
	w.await(connected)
	first.GracefulStop()
	w.await(gone)
	listener, err = net.FileListener(socket)
	must(t, err)
	serveScripted(t, listener)
	w.await(connected)
}

func TestFollowsALinkToEachDriverThatTakesItsTarget(t *testing.T) {
	dir, target := sandbox.Dir(t), filepath.Join(sandbox.Dir(t), "plugins", "csi")
	must(t, os.Symlink(target, filepath.Join(dir, "link.sock")))
	w := watch(t, dir)
	w.awaitErr("link.sock", "does not exist")
	stuck := testdriver.Start(t, testdriver.Config{Socket: target, NodeID: "first"})
	w.await(onNode("first"))
	must(t, unix.Kill(stuck.PID(), unix.SIGSTOP))
	testdriver.Start(t, testdriver.Config{Socket: target, NodeID: "second"})
	w.await(onNode("second"))
}

func TestMergesTheTwoHalvesOfADriver(t *testing.T) {
	dir := sandbox.Dir(t)
	w := watch(t, dir)
	node := testdriver.Start(t, testdriver.Config{Socket: dir + "/node.sock", Services: testdriver.NodeOnly})
	half := w.await(connected)
	_, err := half.Driver.Create(t.Context(), driver.CreateRequest{Name: "data"})
	if !half.Info.NeedsController || half.Info.Attaches || err == nil || driver.CodeOf(err) != driver.Failed {
		t.Errorf("the node's half is %+v, and Create gave %v", half.Info, err)
	}
	testdriver.Start(t, testdriver.Config{Socket: dir + "/controller.sock", Services: testdriver.ControllerOnly, Backend: node.Config.Backend})
	whole := w.await(func(info model.DriverInfo) bool { return info.Attaches && info.Stages && !info.NeedsController })
	setUp(t, whole, model.DriverVolume{}, nil)
	node.Kill()
	w.await(func(info model.DriverInfo) bool { return info.Provisions && info.NodeID == "" })
}

func TestDriverWithoutAControllerNeedsNone(t *testing.T) {
	if _, d := connectTo(t, testdriver.Config{NoController: true}); d.Info.NeedsController || d.Info.Provisions {
		t.Errorf("%+v", d.Info)
	}
}

func TestKeepsTheFirstOfTwoSocketsForOneService(t *testing.T) {
	dir := sandbox.Dir(t)
	w := watch(t, dir)
	first := testdriver.Start(t, testdriver.Config{Socket: dir + "/z.sock", NodeID: "first"})
	kept := w.await(connected)
	testdriver.Start(t, testdriver.Config{Socket: dir + "/a.sock", NodeID: "second"})
	if w.awaitErr("a.sock", "z.sock already offers"); w.current() != kept {
		t.Error("the second socket displaced the first")
	}
	first.Kill()
	w.await(onNode("second"))
}

func TestFollowsADirectoryThatIsReplaced(t *testing.T) {
	dir := sandbox.Dir(t)
	w := watch(t, dir)
	must(t, os.Remove(dir))
	testdriver.Start(t, testdriver.Config{Socket: dir + "/test.sock"})
	w.await(connected)
}

func TestCloseFailsACallInFlight(t *testing.T) {
	d := testdriver.Start(t, testdriver.Config{Faults: []testdriver.Fault{{Stall: true}}})
	w := watch(t, filepath.Dir(d.Config.Socket))
	c, result := w.await(connected), make(chan error)
	go func() { result <- c.Driver.Delete(t.Context(), driver.DeleteRequest{Handle: "v"}) }()
	d.WaitStalled(1)
	w.Close()
	if err := <-result; err == nil || w.current() != c {
		t.Errorf("the call gave %v, or there was news after Close", err)
	}
}

func TestWatchRefusesAMissingDirectory(t *testing.T) {
	if _, err := Watch(sandbox.Dir(t)+"/missing", slog.Default(), noSecrets, nil); !errors.Is(err, os.ErrNotExist) {
		t.Error(err)
	}
}

func noSecrets(context.Context) ([]string, error) { return nil, nil }
