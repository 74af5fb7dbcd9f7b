package e2e

import (
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func manifestsOf(h *host) (all string) {
	for _, kind := range api.Kinds() {
		if kind.Declared() {
			all += h.OK("get", kind.Plural(), "-A", "-o", "manifest").Stdout
		}
	}
	return all
}

func TestPrintedManifestsApplyHereAndOnANewHost(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		const password = "hunter2"
		h.Driver(testdriver.Config{})
		h.Apply(settings("podInfoOnMount: true") + class("") + secret("login", "password: "+password) + app("db") +
			object("storage.k8s.io/v1", "StorageClass", "nas", "provisioner: nas.example.com, parameters: {password: "+password+"}, mountOptions: [pass="+password+"]") +
			object("v1", "ConfigMap", "conf", "data: {a: b}") + pv("static", "hostPath: {path: "+h.Dir+"/static, type: DirectoryOrCreate}") + boundTo("static"))
		h.OK("run", "-v", "Made_by_run:"+h.Dir+"/mnt", "--", "true")
		h.OK("-n", "shop", "volume", "create", "made", "--size", "1500M", "--access", "ReadWriteOncePod")

		printed := manifestsOf(h)
		if strings.Contains(printed, password) || !strings.Contains(printed, "# secret login is left out") {
			t.Fatalf("the secrets are not hidden, or that is not said:\n%s", printed)
		}
		if result := h.Apply(printed, "--dry-run"); strings.Count(result.Stdout, "unchanged") != strings.Count(result.Stdout, "\n") {
			t.Fatalf("applying changes something:\n%s\n%s", result.Stdout, printed)
		}
		h.Apply(printed)
		equal(t, "the manifests after an apply", manifestsOf(h), printed)

		other := harness.New(t)
		other.Feed(printed, "apply", "-f", "-").Wait().Want(1, "parameters[password]", "put the real value in")
		filled := strings.NewReplacer("'***'", password, "=***", "="+password).Replace(printed)
		other.Apply(filled, "--wait=false").Want(0, "only a claim makes a volume")
		other.Apply(h.OK("get", "claim", "Made_by_run", "-o", "manifest").Stdout)
		for _, kind := range []string{"drivers", "classes", "configmaps", "claims", "workloads"} {
			get := []string{"get", kind, "-A", "-o", "manifest"}
			equal(t, "the "+kind+" of the new host", other.OK(get...).Stdout, h.OK(get...).Stdout)
		}
		volumeOfDB := func(h *host) string { return harness.Get[api.Claim](h, "claim", "db")[0].Status.Volume }
		equal(t, "the CSI volume on the new host", volumeOfDB(other), volumeOfDB(h))
	})
}
