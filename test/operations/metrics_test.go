package operations

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestBadOrBusyAddressLeavesTheRootAlone(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	h.Must(err)
	defer taken.Close()
	for _, address := range []string{"9476", "127.0.0.1:", ":70000", "http://127.0.0.1:9476"} {
		h.Run("serve", "--metrics", address).Want(2, address, "HOST:PORT")
	}
	h.Run("serve", "--metrics", taken.Addr().String()).Want(1, taken.Addr().String(), "in use")
	if _, err := os.Lstat(h.Root); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("the root was made: %v", err)
	}
}

func TestMetricsFollowAVolumeThatIsStuckAndComesFree(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	d := h.Driver(testdriver.Config{})
	e := serve(t, h)
	const age = `belay_oldest_step_age_seconds{step="stage"}`
	e.await(series{
		age: 0, `belay_volumes{state="bound"}`: 0, "belay_leader": 1, "belay_store_reachable": 1, "belay_warnings": 0,
		"belay_driver_connected{" + byDriver + "}": 1,
		"go_goroutines": positive, "go_threads": positive, "process_open_fds": positive, "process_resident_memory_bytes": positive,
	})

	d.Inject(testdriver.Fault{Method: testdriver.Stage, Times: 2, Code: codes.Internal})
	d.Inject(testdriver.Fault{Method: testdriver.Stage, Stall: true})
	h.Apply(csiClass+app("db", "storageClassName: csi"), "--wait=false")
	d.WaitStalled(1)
	e.await(series{
		age: positive, `belay_workload_volumes{step="stage"}`: 1, `belay_volumes{state="bound"}`: 1, "belay_healthy": 1,
		`belay_step_errors_total{code="failed",` + byDriver + `,step="stage"}`: 2,
		"belay_step_duration_seconds_count{" + byDriver + `,step="stage"}`:     2,
		"belay_step_duration_seconds_sum{" + byDriver + `,step="provision"}`:   positive,
	})
	e.awaitHealth(http.StatusOK, "ok")

	d.Release()
	e.await(series{age: 0, `belay_workload_volumes{step="stage"}`: 0, `belay_workload_volumes{step="ready"}`: 1})

	d.Inject(testdriver.Fault{Method: testdriver.Detach, Stall: true})
	h.OK("delete", "pod", "db", "--wait=false")
	e.await(series{`belay_oldest_step_age_seconds{step="detach"}`: positive})
	d.Release()
	h.OK("delete", "claim", "db")
	d.Kill()
	e.await(series{
		`belay_oldest_step_age_seconds{step="detach"}`: 0, `belay_workload_volumes{step="ready"}`: 0,
		`belay_volumes{state="bound"}`: 0, "belay_driver_connected{" + byDriver + "}": 0,
	})
}

func TestOnlySeriesOfSpaceGrowWithVolumesAndNoneHoldsASecret(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	d := h.Driver(testdriver.Config{})
	e := serve(t, h)
	h.Apply(`{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {password: hunter2}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: csi}, provisioner: ` + testdriver.DefaultName + `,
 parameters: {csi.storage.k8s.io/node-stage-secret-name: key, csi.storage.k8s.io/node-stage-secret-namespace: default}}`)
	ofSpace := regexp.MustCompile(`(?m)^belay_(volume|pool)_.*`)
	grow := func(from, to int) []string {
		d.Inject(testdriver.Fault{Method: testdriver.Stage, Times: 1, Code: codes.Internal, EchoSecrets: true})
		var manifest strings.Builder
		for i := from; i < to; i++ {
			manifest.WriteString(app(fmt.Sprint("tenant-csi", i), "storageClassName: csi") + app(fmt.Sprint("tenant-dir", i), ""))
		}
		h.Apply(manifest.String())
		names := slices.Sorted(maps.Keys(e.await(series{`belay_workload_volumes{step="ready"}`: float64(2 * to)})))
		return slices.DeleteFunc(names, ofSpace.MatchString)
	}
	few, many := grow(0, 1), grow(1, 10)
	if !slices.Equal(few, many) {
		t.Errorf("with 2 volumes:\n%s\nwith 20:\n%s", strings.Join(few, "\n"), strings.Join(many, "\n"))
	}
	if _, body := e.get("/metrics"); strings.Contains(body, "hunter2") || strings.Contains(ofSpace.ReplaceAllString(body, ""), "tenant") {
		t.Errorf("a secret or a name is in\n%s", body)
	}
}

func TestRecoveryIsCountedByWhatItFound(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Apply(app("a", "") + app("b", "") + app("c", ""))
	h.Must(unix.Unmount(h.Path("c", "v"), 0))
	h.Must(os.Mkdir(layout.Point{Volume: layout.Hash("stray")}.Dir(h.Root), 0o700))
	found := func(mounted, unmounted, unrecorded, leftover, lost float64) series {
		return series{
			`belay_recovery_volumes{result="mounted"}`: mounted, `belay_recovery_volumes{result="unmounted"}`: unmounted,
			`belay_recovery_volumes{result="unrecorded"}`: unrecorded, `belay_recovery_volumes{result="leftover"}`: leftover,
			"belay_recovery_journal_lost": lost, "belay_recovery_duration_seconds": positive, `belay_workload_volumes{step="ready"}`: 3,
		}
	}
	e := serve(t, h)
	e.await(found(2, 1, 0, 1, 0))
	awaitGone(t, layout.Point{Volume: layout.Hash("stray")}.Dir(h.Root))
	e.Stop()
	h.Must(os.Remove(filepath.Join(h.Root, layout.Journal)))
	serve(t, h).await(found(0, 0, 3, 0, 1))
}

func TestDeletionsThatAMountHoldsBackAreCounted(t *testing.T) {
	t.Parallel()
	for name, obstruct := range map[string]func(*harness.Host) (mount string){
		"in a volume's data": func(h *harness.Host) string {
			h.OK("volume", "create", "db")
			data, _ := filepath.Glob(filepath.Join(h.Root, layout.Volumes, "dir", "*"))
			mount := mountTmpfs(h, data[0]+"/nested", "")
			h.OK("delete", "claim", "db")
			h.Start("volume", "destroy", "db")
			return mount
		},
		"beside a mount point": func(h *harness.Host) string {
			h.Apply(app("db", ""))
			mount := mountTmpfs(h, filepath.Dir(h.Path("db", "v"))+"/foreign", "")
			h.OK("delete", "pod", "db", "--wait=false")
			return mount
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			e := serve(t, h)
			e.await(series{"belay_deletions_refused_total": 0})
			canary := h.Write(obstruct(h)+"/canary", "data")
			e.await(series{"belay_deletions_refused_total": positive})
			h.WantFile(canary, "data")
		})
	}
}

func TestQuarantineIsCountedAsItFillsAndEmpties(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Apply(app("db", ""))
	path := h.Path("db", "v")
	h.Must(unix.Unmount(path, 0))
	h.Write(path+"/deep/file", strings.Repeat("x", 1<<20))
	e := serve(t, h)
	e.await(series{`belay_workload_volumes{step="ready"}`: 1})
	entries, _ := filepath.Glob(filepath.Join(h.Root, layout.Quarantine, "*"))
	h.Write(mountTmpfs(h, entries[0]+"/other", "")+"/file", strings.Repeat("x", 4<<20))
	if got := e.await(series{"belay_quarantine_entries": 1})["belay_quarantine_bytes"]; got < 1<<20 || got > 2<<20 {
		t.Errorf("1 MiB in quarantine, beside a mount, counts as %v bytes", got)
	}
	h.Must(os.Rename(entries[0], h.Root+"/rescued"))
	e.await(series{"belay_quarantine_entries": 0, "belay_quarantine_bytes": 0})
}

func TestClientThatSendsNothingIsDropped(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	e := serve(t, h)
	silent, err := net.Dial("tcp", e.address)
	h.Must(err)
	defer silent.Close()
	e.awaitHealth(http.StatusOK, "ok")
	h.Must(silent.SetReadDeadline(time.Now().Add(90 * time.Second)))
	if _, err := io.ReadAll(silent); err != nil {
		t.Fatal(err)
	}
}
