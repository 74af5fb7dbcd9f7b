package harness

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// Host is one belay root, and the processes that a test runs on it. Its methods
// fail the test on an error.
type Host struct {
	// Dir is the test's own directory, in which commands start.
	Dir string
	// Root does not exist at first. A test may point it elsewhere.
	Root string
	// Env is added to the environment of every command.
	Env []string

	tb        testing.TB
	drivers   []*testdriver.Driver
	mutex     sync.Mutex
	processes []*Process
}

// New returns a host on which nothing has run. If the test fails, it logs all
// that its commands printed.
func New(tb testing.TB) *Host {
	tb.Helper()
	dependOnSource()
	dir := sandbox.Dir(tb)
	h := &Host{Dir: dir, Root: filepath.Join(dir, "root"), tb: tb}
	tb.Cleanup(func() {
		for _, p := range h.started() {
			p.Kill()
		}
		if tb.Failed() {
			tb.Log("commands:\n" + h.Transcript())
		}
	})
	return h
}

// BothWays runs a story twice, in parallel: with `serve` running, and without.
func BothWays(t *testing.T, story func(*testing.T, *Host)) {
	t.Parallel()
	t.Run("alone", func(t *testing.T) {
		t.Parallel()
		story(t, New(t))
	})
	t.Run("served", func(t *testing.T) {
		t.Parallel()
		h := New(t)
		h.Serve()
		story(t, h)
	})
}

// Must fails the test if there is an error.
func (h *Host) Must(err error) {
	h.tb.Helper()
	if err != nil {
		h.tb.Fatal(err)
	}
}

// Write makes a file and its parents, and returns its path. A relative name is
// beneath Dir.
func (h *Host) Write(name, content string) string {
	h.tb.Helper()
	if !filepath.IsAbs(name) {
		name = filepath.Join(h.Dir, name)
	}
	h.Must(os.MkdirAll(filepath.Dir(name), 0o755))
	h.Must(os.WriteFile(name, []byte(content), 0o644))
	return name
}

// WantFile fails the test unless the file has that content.
func (h *Host) WantFile(path, want string) {
	h.tb.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		h.tb.Fatalf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

// Apply applies a manifest, and wants status 0.
func (h *Host) Apply(manifest string, flags ...string) Result {
	h.tb.Helper()
	return h.Feed(manifest, append([]string{"apply", "-f", "-"}, flags...)...).Wait().Want(0)
}

// Delete deletes what a manifest declares, and wants status 0.
func (h *Host) Delete(manifest string, flags ...string) Result {
	h.tb.Helper()
	return h.Feed(manifest, append([]string{"delete", "-f", "-"}, flags...)...).Wait().Want(0)
}

// Path returns where a workload's volume is, and wants it ready.
func (h *Host) Path(workload, volume string) string {
	h.tb.Helper()
	return strings.TrimSuffix(h.OK("path", workload, volume).Stdout, "\n")
}

// Get returns the items of `belay get ARGS -o json`.
func Get[T any](h *Host, args ...string) []T {
	h.tb.Helper()
	var list api.List[T]
	h.Must(json.Unmarshal([]byte(h.OK(append([]string{"get", "-o", "json"}, args...)...).Stdout), &list))
	return list.Items
}

// Workload returns a workload that must exist.
func (h *Host) Workload(name string) api.Workload {
	h.tb.Helper()
	return Get[api.Workload](h, "workload", name)[0]
}

// Driver starts a test driver, by default with its socket in the root.
func (h *Host) Driver(config testdriver.Config) *testdriver.Driver {
	h.tb.Helper()
	if config.Socket == "" {
		dir := filepath.Join(h.Root, layout.Drivers)
		h.Must(os.MkdirAll(dir, 0o700))
		config.Socket = filepath.Join(dir, layout.Hash(config.Name, string(config.Services))[:6]+".sock")
	}
	d := testdriver.Start(h.tb, config)
	h.drivers = append(h.drivers, d)
	return d
}
