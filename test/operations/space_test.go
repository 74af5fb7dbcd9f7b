package operations

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func df(h *harness.Host) []api.Pool {
	var list api.List[api.Pool]
	h.Must(json.Unmarshal([]byte(h.Run("df", "-o", "json").Stdout), &list))
	return list.Items
}

// awaitPools asks again, because a slow machine may show any pool as silent.
func awaitPools(t *testing.T, h *harness.Host, want func([]api.Pool) bool) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		if pools := df(h); !want(pools) {
			return fmt.Errorf("df shows %+v", pools)
		}
		return nil
	})
}

// findingOf returns the doctor's finding of that code about the root, or a zero one.
func findingOf(h *harness.Host, code string) finding.Finding {
	var report struct{ Findings []finding.Finding }
	h.Must(json.Unmarshal([]byte(h.Run("doctor", h.Root, "-o", "json").Stdout), &report))
	for _, f := range report.Findings {
		if f.Code == code {
			return f
		}
	}
	return finding.Finding{}
}

func awaitFinding(t *testing.T, h *harness.Host, code string, parts ...string) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		f := findingOf(h, code)
		for _, part := range parts {
			if !strings.Contains(fmt.Sprint(f), part) {
				return fmt.Errorf("no %q in the finding %s: %+v", part, code, f)
			}
		}
		return nil
	})
}

func ofClaim(metric, claim string) string {
	return "belay_volume_" + metric + `{claim="` + claim + `",namespace="default"}`
}

func TestDfShowsWhatAPoolHolds(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		h.OK("df")
		h.Apply(app("db", "") + app("old", ""))
		fill(h, h.Path("db", "v"), 3)
		fill(h, h.Path("old", "v"), 2)
		h.Delete(app("old", ""))
		awaitRows(t, h, "df", "^NODE POOL SIZE FREE PROMISED USED TRASH$", h.Root+`/volumes \d\S+ \d\S+ 0B 5(\.0\d)?Mi 0B$`)
		awaitRows(t, h, "get claims -o wide", "AGE PROTECTED NODE IMAGE DEVICE USERS", `^db bound dir .* \S+ - - workload db`)
		awaitRows(t, h, "describe claim db", "^Directory: "+h.Root+"/volumes/dir/pvc-")
		h.Run("df", "-o", "wide").Want(2, "wide")
	})
}

func TestPoolIsNearlyFullOfBytesOrInodes(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	pool := mountTmpfs(h, h.Dir+"/pool", "size=10m,nr_inodes=200")
	e := serve(t, h)
	h.Apply("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: small}, provisioner: dir, parameters: {path: " + pool + "}}\n" +
		app("db", "storageClassName: small"))
	if f := findingOf(h, "pool-nearly-full"); f.Path == pool {
		t.Fatalf("while it is empty: %+v", f)
	}
	file := fill(h, h.Path("db", "v"), 9)
	awaitFinding(t, h, "pool-nearly-full", pool, "% of its space", "1 volume", "belay df")
	label := `{pool="` + pool + `"}`
	e.await(series{"belay_pool_size_bytes" + label: 10 * mebibyte, "belay_pool_free_bytes" + label: positive, "belay_pool_unreserved_volumes" + label: 1})
	h.Must(os.Remove(file))
	for i := range 180 {
		h.Write(fmt.Sprint(file, i), "")
	}
	awaitFinding(t, h, "pool-nearly-full", pool, "% of its inodes")
	awaitRows(t, h, "df", pool+` 10Mi .* it has used 9\d% of its inodes`)
}

func TestVolumeIsNearlyFullOfBytesOrInodes(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	disk := mountTmpfs(h, h.Dir+"/disk", "size=10m,nr_inodes=100")
	e := serve(t, h)
	h.Apply(localApp("db", disk))
	file := fill(h, disk, 9)
	awaitFinding(t, h, "volume-nearly-full", "warning", "claim db has used 90% of its space, and has 1Mi left")
	e.await(series{ofClaim("used_bytes", "db"): 9 * mebibyte, ofClaim("available_bytes", "db"): mebibyte, ofClaim("available_inodes", "db"): 98})
	h.Must(os.Remove(file))
	if f := findingOf(h, "volume-nearly-full"); f.Code != "" {
		t.Fatalf("once it is empty: %+v", f)
	}
	for i := range 99 {
		h.Write(fmt.Sprint(file, i), "")
	}
	awaitFinding(t, h, "volume-nearly-full", "error", "100% of its inodes")
	awaitRows(t, h, "get claims", `^db bound - 1Gi 0B 100% .* it has used 100% of its inodes`)
	awaitRows(t, h, "describe claim db", "^Inodes: 100 used, 0 available")
	e.await(series{ofClaim("used_inodes", "db"): 100, ofClaim("available_inodes", "db"): 0})
}

func TestDriversWordOnHealthIsShownInEitherForm(t *testing.T) {
	t.Parallel()
	for form, states := range map[testdriver.HealthForm][2]string{
		testdriver.HealthCondition: {"abnormal", "abnormal"},
		testdriver.HealthCalls:     {"degraded", "data-loss"},
	} {
		t.Run(string(form), func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			backend := h.Dir + "/backend"
			d := h.Driver(testdriver.Config{Backend: backend, Quota: 10 * mebibyte, Health: form})
			e := serve(t, h)
			h.Apply(csiClass + app("db", "storageClassName: csi"))
			e.await(series{ofClaim("healthy", "db"): 1, ofClaim("available_inodes", "db"): 1000})

			h.Write(testdriver.HealthFile(backend, testdriver.NodeOnly), "DEGRADED one path is down\n")
			awaitRows(t, h, "get claims", "^db .* its driver reports it as "+states[0]+": .*one path is down")
			e.await(series{ofClaim("healthy", "db"): 0})
			awaitFinding(t, h, "volume-unhealthy", "warning", "claim db", "one path is down")
			for _, method := range []testdriver.Method{"ControllerGetVolume", "ControllerGetVolumeHealth"} {
				d.Inject(testdriver.Fault{Method: method, Code: codes.Unavailable})
			}
			awaitRows(t, h, "get claims", "one path is down")
			d.Clear()

			h.Write(testdriver.HealthFile(backend, testdriver.ControllerOnly), "DATA_LOSS both copies failed\nUNHEARD_OF it hums\n")
			awaitRows(t, h, "get claims", "as "+states[1]+": .*one path is down; .*both copies failed")
			h.OK("delete", "pod", "db")
			awaitRows(t, h, "describe claim db", "^Reason: its driver reports it as "+states[1]+": (Injected: )?both copies failed")
		})
	}
}

func TestDfShowsEveryNodeFromAnyNode(t *testing.T) {
	t.Parallel()
	etcd := strings.Join(etcdtest.Start(t, etcdtest.Options{}).Endpoints, ",")
	a, b := harness.New(t), harness.New(t)
	serve(t, a, "--etcd", etcd, "--node", "a", "--audit", "200ms").await(series{"belay_leader": 1})
	second := serve(t, b, "--etcd", etcd, "--node", "b", "--audit", "200ms")
	b.Apply(app("db", ""))
	fill(b, b.Path("db", "v"), 2)
	for _, h := range []*harness.Host{a, b} {
		awaitPools(t, h, func(p []api.Pool) bool {
			return len(p) == 2 && p[0].Node == "a" && p[0].Size > 0 && p[0].Volumes == 0 && p[1].Path == b.Root+"/volumes" && p[1].Volumes == 1
		})
	}
	awaitRows(t, a, "get claims -o wide", `^db .* b - - workload db`)
	second.Stop()
	awaitPools(t, a, func(p []api.Pool) bool {
		return len(p) == 2 && p[1].Node == "b" && strings.Contains(p[1].Reason, "stopped")
	})
	a.Run("df").Want(1, a.Root+"/volumes")
}

func TestWideNamesTheProcessThatHasAVolume(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Serve()
	run := h.Start("run", "-v", "db:"+h.Dir+"/db", "--", "sh", "-c", "echo started; exec sleep 1000")
	run.Await("started")
	awaitRows(t, h, "get claims -o wide", `^db .* \w+ \(pid \d+\)$`)
	awaitRows(t, h, "get volumes -o wide", ` \w+ \(pid \d+\)$`)
	run.Signal(syscall.SIGTERM)
	run.Wait()
	awaitRows(t, h, "get claims -o wide", `^db .* - - -$`)
}
