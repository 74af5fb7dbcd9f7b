package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
)

func TestRunAnnouncesANewClaimAndCreatesNoneToRead(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.Run("run", "-v", "backups:out", "-v", "typo:in:ro", "--", "touch", "ran").Want(1, "claim typo does not exist", "belay volume create")
		if _, err := os.Stat(h.Dir + "/ran"); err == nil || len(harness.Get[api.Claim](h, "claims")) > 0 {
			t.Fatal("the command ran, or a claim was made")
		}
		equal(t, "first run", h.OK("run", "-v", "db:mnt", "--size", "1Gi", "--", "true").Stderr, "belay: creating claim db, which did not exist\n")
		equal(t, "second run", h.OK("run", "-v", "db:mnt:ro", "--", "true").Stderr, "")
		h.Run("run", "-v", "db:mnt", "--size", "2Gi", "--", "true").Want(1, "size 1Gi", "belay volume resize db 2Gi")
	})
}

func TestStatefulSetIsAnErrorAndChangesNothing(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	settings := object("v1", "ConfigMap", "settings", "data: {a: b}")
	set := object("apps/v1", "StatefulSet", "db", "spec: {volumeClaimTemplates: [{metadata: {name: data}}]}")
	h.Run("apply", "-f", h.Write("db.yaml", settings+set)).Want(1, "db.yaml:4", "StatefulSet db")
	equal(t, "config maps", len(harness.Get[api.Data](h, "configmaps")), 0)

	// A watched file whose Pod becomes a StatefulSet keeps that Pod's volumes.
	h.Write("watched/db.yaml", object("v1", "Pod", "db", "spec: {volumes: [{name: data, emptyDir: {}}]}"))
	belay := h.Serve("--manifests", h.Dir+"/watched")
	belay.Await("ready")
	canary := h.Write(h.Path("db", "data")+"/canary", "alive")
	h.Write("watched/db.yaml", settings+set)
	belay.Await("StatefulSet db")
	h.OK("get", "workloads").Want(0, "ready", "StatefulSet db")
	h.WantFile(canary, "alive")
}

func TestWhatIsPassedOverIsNamed(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Write("all/settings.yaml", object("v1", "ConfigMap", "settings", "data: {a: b}"))
	h.Write("all/db/pod.yaml", object("v1", "Pod", "db", "spec: {volumes: [{name: data, emptyDir: {}}]}"))
	h.OK("apply", "-f", "all", "-n", "shop").Want(0, "all/db: skipped")
	h.OK("delete", "-f", "all").Want(0, "configmap settings does not exist")
}

func TestDirClaimsSizeIsNotShownAsALimit(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Apply(object("storage.k8s.io/v1", "StorageClass", "own", "provisioner: dir"))
	for _, class := range []string{"dir", "own"} {
		h.OK("volume", "create", class, "--class", class, "--size", "1Gi")
		h.OK("describe", "claim", class).Want(0, "unlimited", "1Gi, which is not a limit")
		equal(t, "size in JSON", harness.Get[api.Claim](h, "claim", class)[0].Status.Size, 1<<30)
	}
	for _, kind := range []string{"claims", "volumes"} {
		if table := h.OK("get", kind).Stdout; strings.Contains(table, "1Gi") || strings.Count(table, "unlimited") != 2 {
			t.Error(table)
		}
	}
}
