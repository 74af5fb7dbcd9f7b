package daemon_test

import (
	"encoding/json"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/daemon"
	"github.com/belay-storage/belay/internal/daemon/local"
	"github.com/belay-storage/belay/internal/linux/worker"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) {
	worker.Main()
	sandbox.Main(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRoot(t *testing.T) string { return filepath.Join(sandbox.Dir(t), "root") }

// with runs work against a daemon, and returns the error of Open.
func with(t *testing.T, dir string, mode daemon.Mode, names local.Names, work func(*daemon.Daemon)) error {
	t.Helper()
	locked, err := root.Lock(dir, mode != daemon.Passive)
	must(t, err)
	defer locked.Unlock()
	d, err := daemon.Open(t.Context(), daemon.Config{Mode: mode, Root: locked, Log: slog.New(slog.DiscardHandler), Settings: daemon.Settings{Names: names}})
	if err != nil {
		return err
	}
	defer func() { must(t, d.Close()) }()
	work(d)
	return nil
}

func request(t *testing.T, d *daemon.Daemon, method, path, body string) []byte {
	t.Helper()
	answer := httptest.NewRecorder()
	d.Handler().ServeHTTP(answer, httptest.NewRequest(method, "/v1/"+path, strings.NewReader(body)))
	if answer.Code != http.StatusOK {
		t.Fatalf("%s %s: %d %s", method, path, answer.Code, answer.Body)
	}
	return answer.Body.Bytes()
}

func claims(t *testing.T, d *daemon.Daemon) (list api.List[api.Claim]) {
	t.Helper()
	must(t, json.Unmarshal(request(t, d, http.MethodGet, "claims", ""), &list))
	return list
}

// rootWithClaim returns a root on which one command has made the claim db.
func rootWithClaim(t *testing.T) string {
	dir := newRoot(t)
	must(t, with(t, dir, daemon.Once, local.Names{Node: "here"}, func(d *daemon.Daemon) {
		request(t, d, http.MethodPost, "apply", `{"claims":[{"name":"db"}]}`)
		d.Settle(t.Context())
	}))
	return dir
}

// files returns the content of each file at the top of a root.
func files(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	must(t, err)
	contents := map[string]string{}
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			must(t, err)
			contents[entry.Name()] = string(content)
		}
	}
	return contents
}

func TestEveryModeSeesWhatACommandHasMade(t *testing.T) {
	dir := rootWithClaim(t)
	for _, mode := range []daemon.Mode{daemon.Passive, daemon.Once, daemon.Serve} {
		must(t, with(t, dir, mode, local.Names{}, func(d *daemon.Daemon) {
			if got := claims(t, d).Items; len(got) != 1 || got[0].Status.State != api.StateBound {
				t.Errorf("mode %d has the claims %+v", mode, got)
			}
		}))
	}
}

func TestPassiveDaemonReportsALostStoreAndChangesNoFile(t *testing.T) {
	dir := rootWithClaim(t)
	must(t, os.Remove(filepath.Join(dir, layout.Store)))
	before := files(t, dir)
	must(t, with(t, dir, daemon.Passive, local.Names{}, func(d *daemon.Daemon) {
		if warnings := claims(t, d).Warnings; !slices.Contains(warnings, "the store is missing") {
			t.Errorf("the warnings are %q", warnings)
		}
	}))
	if !maps.Equal(files(t, dir), before) {
		t.Error("the root's files have changed")
	}
}

func TestRootRefusesAnotherNodeName(t *testing.T) {
	dir := rootWithClaim(t)
	before := files(t, dir)
	err := with(t, dir, daemon.Serve, local.Names{Node: "there"}, func(*daemon.Daemon) {})
	if err == nil || !strings.Contains(err.Error(), "belongs to node here") || !maps.Equal(files(t, dir), before) {
		t.Errorf("the root has changed, or the error is %v", err)
	}
}

func TestServingSingleHostIsHealthyAndLeads(t *testing.T) {
	must(t, with(t, newRoot(t), daemon.Serve, local.Names{}, func(d *daemon.Daemon) {
		must(t, d.Healthy(t.Context()))
		if inTouch, leader := d.Role(); !inTouch || !leader {
			t.Errorf("in touch: %v, leader: %v", inTouch, leader)
		}
	}))
}
