package docker

import (
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const testGrace = 30 * time.Second

func testLeases(t *testing.T, path string) *leases {
	t.Helper()
	l, err := openLeases(path, testGrace, func(name string) bool { return name == "db" }, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func newTestLeases(t *testing.T) *leases { return testLeases(t, filepath.Join(t.TempDir(), leaseFile)) }

func (l *leases) mount(id string, containers ...container) error {
	own := l.begin("db", id, process{})
	err := l.promise(own, containers)
	l.end(own, err == nil)
	return err
}

func wantKept(t *testing.T, l *leases, want bool, when string) {
	t.Helper()
	if l.keeps("db") != want {
		t.Fatalf("%s, the volume is kept: %v", when, !want)
	}
}

func TestTimeEndsOnlyAMountThatFailed(t *testing.T) {
	l := newTestLeases(t)
	now := time.Now()
	l.now = func() time.Time { return now }
	_ = l.mount("a")
	now = now.Add(1000 * time.Hour)
	wantKept(t, l, true, "long after a Mount")
	l.drop("db", "a")
	wantKept(t, l, false, "after its Unmount")
	l.end(l.begin("db", "a", process{}), false)
	wantKept(t, l, true, "after a failed Mount")
	now = now.Add(2*testGrace + time.Second)
	wantKept(t, l, false, "when no retry has come")
}

func TestContainerTakesOverOnlyAMountThatMustBeItsOwn(t *testing.T) {
	l := newTestLeases(t)
	_ = l.mount("first")
	_ = l.mount("on the host", 1)
	_ = l.mount("second", 1)
	l.see("db", []container{1, 2})
	l.drop("db", "second")
	l.see("db", []container{1})
	wantKept(t, l, true, "while a caller has no container")
	l.drop("db", "on the host")
	wantKept(t, l, false, "when only a container is left")
}

func TestMountEndsWithTheDockerdThatAskedForIt(t *testing.T) {
	daemon := exec.Command("sleep", "600")
	if err := daemon.Start(); err != nil {
		t.Fatal(err)
	}
	started, err := startOf(daemon.Process.Pid)
	l := newTestLeases(t)
	err = errors.Join(err, l.promise(l.begin("db", "a", process{daemon.Process.Pid, started}), nil))
	kept := l.keeps("db")
	_, _ = daemon.Process.Kill(), daemon.Wait()
	if err != nil || !kept {
		t.Fatal(kept, err)
	}
	wantKept(t, l, false, "after dockerd has ended")
}

func TestLeasesOfEachFormat(t *testing.T) {
	l := testLeases(t, "testdata/mounts1.json")
	if !l.keeps("db") || !l.exclusive["db"] || l.keeps("rebooted") {
		t.Errorf("%+v", l)
	}
	newer := filepath.Join(t.TempDir(), leaseFile)
	err := os.WriteFile(newer, []byte(`{"format": 2, "mounts": {}}`), 0o600)
	if err == nil {
		_, err = openLeases(newer, testGrace, nil, l.log)
	}
	if err == nil || !strings.Contains(err.Error(), "newer belay") {
		t.Error(err)
	}
}
