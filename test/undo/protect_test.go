package undo

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// eachDriver runs a story on a volume of each kind that holds "rows", and that its claim's deletion would destroy.
// It runs alone, since another test's `belay run` has a copy of this root's mount, which `belay rm` would wait for.
func eachDriver(t *testing.T, story func(t *testing.T, h *harness.Host, manifest string)) {
	for _, name := range []string{api.ClassDir, testdriver.DefaultName} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			h.Driver(testdriver.Config{})
			manifest := class(name, api.Delete) + claim("")
			h.Apply(manifest)
			write(h, "db", "rows")
			story(t, h, manifest)
		})
	}
}

func wantRefusals(h *harness.Host) {
	for _, line := range []string{"volume destroy db", "volume destroy db --now --yes", "volume forget db"} {
		h.Run(strings.Fields(line)...).Want(1, "is protected", "volume unprotect")
	}
}

func TestNoCommandDestroysAProtectedVolume(t *testing.T) {
	eachDriver(t, func(t *testing.T, h *harness.Host, manifest string) {
		h.Feed(claim(`belay/protect: "false"`), "apply", "-f", "-").Wait().Want(1, "volume unprotect")
		h.Apply(claim(protect))
		h.Apply(manifest)
		wantRefusals(h)
		h.Delete(manifest).Want(0, "is protected, and is kept")
		wantRefusals(h)
		h.Run("delete", "volume", harness.Get[api.Volume](h, "volumes")[0].Name).Want(1, "is protected")
		h.Run("rm", "--unmount", h.Root).Want(1, "protected volume")

		h.Apply(manifest)
		wantRefusals(h)
		loseStore(h)
		h.Run("rm", "--unmount", h.Root).Want(1, "protected volume")
		h.Apply(manifest)
		wantRefusals(h)
		wantData(t, h, "db", "rows")

		h.OK("volume", "unprotect", "db")
		loseStore(h)
		h.OK("volume", "destroy", "db", "--now").Want(0, "deleted for good")
		h.OK("rm", "--unmount", h.Root)
	})
}

func TestStoreFromBeforeTheProtectionDestroysNothing(t *testing.T) {
	eachDriver(t, func(t *testing.T, h *harness.Host, manifest string) {
		restore := backUp(h)
		h.OK("volume", "protect", "db")
		restore()
		h.Delete(manifest)
		wantRefusals(h)
		h.Apply(manifest)
		wantData(t, h, "db", "rows")
	})
}

// A serving belay does not read its records again, so only the last check can see this one.
func TestRecordIsAskedAtTheLastMoment(t *testing.T) {
	eachDriver(t, func(t *testing.T, h *harness.Host, manifest string) {
		h.Serve()
		h.OK("volume", "create", "other")
		h.OK("volume", "destroy", "other", "--now")
		inPool, _ := filepath.Glob(h.Root + "/volumes/records/*.json")
		inRoot, _ := filepath.Glob(h.Root + "/records/*/*.json")
		path := append(inPool, inRoot...)[0]
		record, err := os.ReadFile(path)
		h.Must(err)
		h.Write(path, strings.Replace(string(record), `"volume":{`, `"volume":{"guard":{"protected":true},`, 1))

		h.Run("volume", "destroy", "db", "--now").Want(1, "is protected")
		wantRefusals(h)
		h.Apply(manifest)
		wantData(t, h, "db", "rows")
	})
}

func TestProtectedDataOutlivesItsWatchedManifest(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	file := h.Write("manifests/db.yaml", class(api.ClassDir, api.Delete)+claim(protect))
	h.Serve("--manifests", "manifests")
	await := func(state api.State) {
		sandbox.Eventually(t, func() error {
			if all := harness.Get[api.Volume](h, "volumes"); len(all) != 1 || all[0].Status.State != state || !all[0].Status.Protected {
				return fmt.Errorf("want one that is protected and %s: %+v", state, all)
			}
			return nil
		})
	}
	await(api.StateBound)
	write(h, "db", "rows")
	h.Must(os.Remove(file))
	sandbox.Eventually(t, func() error { return h.Command("delete", "claim", "db").Run() })
	await(api.StateRetained)
	wantData(t, h, "db", "rows")
}

func TestRmKeepsAProtectedVolumeInAPoolThatLiesElsewhere(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	pool := filepath.Dir(h.Write("disk/pool/README", ""))
	h.Apply(strings.Replace(class(api.ClassDir, api.Retain), "provisioner:", "parameters: {path: "+pool+"}, provisioner:", 1) + claim(protect))
	write(h, "db", "rows")
	inside, _ := filepath.Glob(pool + "/[^.]*/*")
	for _, path := range append(inside, pool+"/dir", pool+"/records", h.Root, h.Dir+"/disk", pool) {
		h.Run("rm", "--unmount", path).Want(1)
	}
	wantData(t, h, "db", "rows")
	h.OK("volume", "unprotect", "db")
	h.OK("volume", "destroy", "db")
	h.OK("volume", "undelete", "db")
	wantData(t, h, "db", "rows")
}
