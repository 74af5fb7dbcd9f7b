package recovery

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

const (
	watched     = "manifests"
	staticState = "manifests.json"
)

var staticDB = secret + claim("db", api.ClassDir) + pod("db", data("db"), scratch, keys)

// withStaticDB returns a rig that serves a directory whose db.yaml is ready.
func withStaticDB(t *testing.T) (r *rig, file string, canaries []canary) {
	t.Parallel()
	r = newRig(t)
	file = r.Write(watched+"/db.yaml", staticDB)
	r.serve("--manifests", watched)
	r.awaitStatic("db")
	canaries, err := r.plant("db")
	r.Must(err)
	return r, file, canaries
}

func (r *rig) awaitStatic(name string) {
	r.t.Helper()
	sandbox.Eventually(r.t, func() error {
		list, err := r.api.Workloads().List(r.ctx, client.Query{Name: name})
		if err == nil && (len(list.Items) == 0 || list.Items[0].Manifest == "" || list.Items[0].Status.State != api.StateReady) {
			return fmt.Errorf("workload %s is not ready: %+v", name, list)
		}
		return err
	})
}

func TestRemovedManifestReleasesItsWorkloadAndKeepsItsClaim(t *testing.T) {
	t.Parallel()
	for how, remove := range map[string]func(r *rig, file string){
		"under serve": func(r *rig, file string) { r.Must(os.Remove(file)) },
		"while down": func(r *rig, file string) {
			r.server.Kill()
			r.Must(os.Remove(file))
			r.serve()
		},
		"before a single command": func(r *rig, file string) {
			r.server.Kill()
			r.Must(os.Remove(file))
			r.OK("volume", "create", "other")
			r.WantNothingLeft()
			r.serve()
		},
	} {
		t.Run(how, func(t *testing.T) {
			r, file, canaries := withStaticDB(t)
			r.Run("delete", "workload", "db").Want(1, "db.yaml")
			remove(r, file)
			r.Must(r.gone(workloadRef("db")))
			r.finish()
			r.Write(file, staticDB)
			r.awaitStatic("db")
			r.wantHandedOut(only("data", canaries))
		})
	}
}

func TestStaticWorkloadOutlastsABrokenFileAndAReboot(t *testing.T) {
	r, file, canaries := withStaticDB(t)
	witness := r.Write(watched+"/witness.yaml", pod("witness", scratch))
	r.awaitStatic("witness")
	r.Write(file, "")
	r.Must(os.Remove(witness))
	r.Must(r.gone(workloadRef("witness"))) // so a whole grace period has passed
	r.wantKept(canaries)
	r.OK("get", "workloads").Want(0, "db.yaml")

	r.reboot()
	r.Must(os.Rename(filepath.Dir(file), filepath.Dir(file)+".away"))
	r.serve()
	r.awaitReport("cannot be read")
	r.wantHandedOut(canaries)
}

func TestStaticWorkloadAdoptsItsMountsInANewStore(t *testing.T) {
	r, _, canaries := withStaticDB(t)
	r.server.Kill()
	r.damage(layout.Store, "missing")
	r.serve()
	r.awaitStatic("db")
	r.wantKept(canaries)
}

func TestEditedStaticWorkloadIsMadeAgainOnItsData(t *testing.T) {
	r, file, canaries := withStaticDB(t)
	r.Write(file, secret+claim("db", api.ClassDir)+pod("db", data("db"), memory))
	r.awaitReport(`"name":"memory","step":"ready"`)
	r.wantHandedOut(only("data", canaries))
	if _, err := os.Stat(only("scratch", canaries)[0].dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the volume that was taken out is left: %v", err)
	}
}

func TestDroppedDirectoryLeavesItsWorkloadsToDelete(t *testing.T) {
	r, file, canaries := withStaticDB(t)
	r.server.Kill()
	r.Must(unix.Mount("empty", filepath.Dir(file), "tmpfs", 0, ""))
	r.serve()
	r.awaitReport("another filesystem", staticState)
	r.server.Kill()
	r.serve("--manifests=")
	sandbox.Eventually(t, func() error {
		if db := harness.Get[api.Workload](r.Host, "workload", "db")[0]; db.Manifest != "" {
			return fmt.Errorf("db is still declared by %s", db.Manifest)
		}
		return nil
	})
	r.wantKept(canaries)
	r.finish("db")
}
