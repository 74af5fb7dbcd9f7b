package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestRenamedDataIsFoundUnderItsNewNameAfterTheStoreIsLost(t *testing.T) {
	t.Parallel()
	story := func(t *testing.T, className string, served bool) {
		h := harness.New(t)
		kill := func() {}
		if served {
			serve := h.Serve()
			kill = func() { serve.Kill() }
		}
		h.Driver(testdriver.Config{})
		of := func(name string) string { return claim(name, "storageClassName: "+className) + user(name, name) }
		retaining := class("reclaimPolicy: Retain")
		h.Apply(retaining + of("db") + of("gone"))
		plant(h, h.Path("db", "v"))
		plant(h, h.Path("gone", "v"))
		h.Run("volume", "rename", "db", "new").Want(1, "workload db uses it")
		h.Delete(user("db", "db") + of("gone"))

		h.Run("volume", "rename", "db", "gone").Want(1, "already leads to volume")
		h.Run("volume", "rename", "gone", "db").Want(1, "exists already")
		h.Run("volume", "rename", "db", "new").Want(0, "claim new renamed")
		h.Run("volume", "rename", "gone", "Kept_1").Want(0)
		h.Run("volume", "ls").Want(0, "new ", "retained, with no claim: Kept_1")
		volume := harness.Get[api.Claim](h, "claims")[0].Status.Volume
		h.Run("describe", "volume", "new").Want(0, volume, "bound")
		h.Run("describe", "volume", "Kept_1").Want(0, "retained")
		h.Run("describe", "volume", "db").Want(1)

		kill()
		h.Must(os.Remove(filepath.Join(h.Root, layout.Store)))
		h.Apply(retaining + of("new") + of("Kept_1") + of("db"))
		wantCanary(t, h.Path("new", "v"))
		wantCanary(t, h.Path("Kept_1", "v"))
		wantAbsent(t, h.Path("db", "v")+"/canary")
	}
	for _, className := range []string{"dir", "csi"} {
		t.Run(className+" alone", func(t *testing.T) { story(t, className, false) })
		t.Run(className+" served", func(t *testing.T) { story(t, className, true) })
	}
}

func TestRenameLeavesNamesThatOthersHave(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Write("manifests/db.yaml", claim("watched", ""))
	serve := h.Serve("--manifests", "manifests")
	serve.Await("bound")
	h.Run("volume", "rename", "watched", "new").Want(1, "db.yaml", "would make it again")

	h.Apply(claim("db", ""))
	h.Must(os.MkdirAll(filepath.Join(h.Root, layout.Docker), 0o700))
	h.Write("containers/volumes/local/_data/file", "")
	h.Env = append(h.Env, "CONTAINERS_STORAGE_CONF="+h.Write("storage.conf", `graphroot = "`+h.Dir+`/containers"`))
	h.Run("volume", "rename", "db", "local").Want(1, "podman has a local volume local")
	h.OK("get", "claim", "db")
}
