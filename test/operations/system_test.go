//go:build system

package operations

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestAlertsAndDocsAgreeWithARealScrape(t *testing.T) {
	t.Parallel()
	sandbox.NeedPrograms(t, "promtool")
	h := harness.New(t)
	h.Driver(testdriver.Config{Quota: mebibyte, Health: testdriver.HealthCalls}).Inject(testdriver.Fault{Method: testdriver.Stage, Times: 1, Code: codes.Internal})
	e := serve(t, h)
	h.Apply(csiClass + app("db", "storageClassName: csi"))
	e.await(series{"belay_quarantine_bytes": 0, "belay_warnings": 0, ofClaim("healthy", "db"): 1, ofClaim("used_inodes", "db"): 0})
	_, scrape := e.get("/metrics")

	for _, args := range []string{"check metrics", "check rules --lint-fatal alerts.yaml", "test rules alerts_test.yaml"} {
		promtool := exec.Command("promtool", strings.Fields(args)...)
		promtool.Dir, promtool.Stdin = filepath.Join(harness.Module(), "packaging/prometheus"), strings.NewReader(scrape)
		if output, err := promtool.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, output)
		}
	}

	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(harness.Module(), name))
		h.Must(err)
		return string(text)
	}
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	h.Must(yaml.Unmarshal([]byte(read("packaging/prometheus/alerts.yaml")), &file))
	docs, ruleTests := read("docs/operations.md"), read("packaging/prometheus/alerts_test.yaml")
	metric := regexp.MustCompile(`\b(belay|process|go)_\w+`)
	for _, rule := range file.Groups[0].Rules {
		if !strings.Contains(docs, rule.Alert) || !strings.Contains(ruleTests, rule.Alert) {
			t.Errorf("%s lacks its documentation or its test", rule.Alert)
		}
		for _, name := range metric.FindAllString(rule.Expr, -1) {
			if !regexp.MustCompile(`(?m)^` + name + `[ {]`).MatchString(scrape) {
				t.Errorf("%s reads %s, which is not served", rule.Alert, name)
			}
		}
	}
	for _, name := range metric.FindAllString(docs, -1) {
		if !strings.Contains(scrape, "# TYPE "+name+" ") {
			t.Errorf("%s is documented and not served", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (belay_\w+)`).FindAllStringSubmatch(scrape, -1) {
		if !strings.Contains(docs, "`"+match[1]+"`") {
			t.Errorf("%s is served and not documented", match[1])
		}
	}
}

func TestHungVolumeIsUnknownAndHoldsUpNeitherListingNorHealth(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t)
	h := harness.New(t)
	h.Must(os.Mkdir(h.Dir+"/remote", 0o755))
	remote := fusetest.Mount(t, h.Dir+"/remote")
	e := serve(t, h, "--audit", "1h")
	h.Apply(localApp("remote", h.Dir+"/remote") + app("other", ""))
	const other = `^other bound dir unlimited \d`
	awaitRows(t, h, "get claims", `^remote bound - 1Gi 2Mi 50% `, other)

	remote.Swallow()
	before := remote.Requests()
	for range 4 {
		awaitRows(t, h, "get claims", `^remote bound - 1Gi unknown - `, other)
	}
	h.Run("path", "remote", "v").Want(1)
	awaitUsage(t, h, "remote", api.UsageUnknown, "does not answer")
	if asked := remote.Requests() - before; asked != 1 {
		t.Errorf("the hung filesystem has %d questions outstanding", asked)
	}
	e.await(series{"belay_healthy": 1, `belay_workload_volumes{step="unknown"}`: 1, `belay_oldest_step_age_seconds{step="unknown"}`: positive})

	e.Stop()
	awaitRows(t, h, "get claims", `^remote bound - 1Gi unknown - `, other)
}

func TestDiskVolumeShowsTheUseOfItsFilesystem(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		const disk = "storageClassName: disk, resources: {requests: {storage: 64Mi}}"
		manifest := app("db", disk) + document("PersistentVolumeClaim", "raw", disk+", volumeMode: Block")
		h.Apply(manifest)
		empty := awaitUsage(t, h, "db", api.UsageMeasured, "")
		fill(h, h.Path("db", "v"), 16)
		full := awaitUsage(t, h, "db", api.UsageMeasured, "")
		if grown := (*full.Used - *empty.Used) / mebibyte; grown != 16 || *full.Used+*full.Available > 64*mebibyte {
			t.Errorf("use grew by %d MiB, and %d bytes are available", grown, *full.Available)
		}
		awaitUsage(t, h, "raw", api.UsageNone, "raw block")
		h.Delete(manifest)
		h.WantNothingLeft()
	})
}

func TestOnlyTheLeaderCountsVolumesAndOnlyTheirNodeMeasuresThem(t *testing.T) {
	t.Parallel()
	etcd := strings.Join(etcdtest.Start(t, etcdtest.Options{}).Endpoints, ",")
	a, b := harness.New(t), harness.New(t)
	first := serve(t, a, "--etcd", etcd, "--node", "a")
	first.await(series{"belay_leader": 1})
	second := serve(t, b, "--etcd", etcd, "--node", "b")
	second.await(series{"belay_store_reachable": 1})
	b.Apply(app("db", ""))
	const bound = `belay_volumes{state="bound"}`
	first.await(series{bound: 1, `belay_workload_volumes{step="ready"}`: 0})
	if _, counted := second.await(series{"belay_leader": 0, `belay_workload_volumes{step="ready"}`: 1})[bound]; counted {
		t.Error("both nodes count the volume")
	}
	awaitUsage(t, a, "db", api.UsageNone, "on node b")
	awaitUsage(t, b, "db", api.UsageMeasured, "")
	first.Stop()
	second.await(series{"belay_leader": 1, bound: 1})
}
