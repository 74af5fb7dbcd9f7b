//go:build system

package operations

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func needXFS(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.xfs")
}

// fillTo takes room in a volume until it has used that percentage. It writes nothing.
func fillTo(h *harness.Host, dir string, percent uint64) {
	var stat unix.Statfs_t
	h.Must(unix.Statfs(dir, &stat))
	file, err := os.CreateTemp(dir, "")
	h.Must(err)
	defer file.Close()
	h.Must(unix.Fallocate(int(file.Fd()), 0, 0, int64(stat.Bfree-stat.Blocks*(100-percent)/100)*stat.Frsize))
}

func claimOf(h *harness.Host, name string) api.Claim {
	return harness.Get[api.Claim](h, "claim", name)[0]
}

// awaitGrown waits until the claim db has more than that size, with its filesystem.
func awaitGrown(t *testing.T, h *harness.Host, above int64) (size int64) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		status := claimOf(h, "db").Status
		size = status.Size
		if size <= above || status.Growth != nil && status.Growth.State == api.GrowthRunning {
			return fmt.Errorf("it has %d bytes, and the growth %+v", size, status.Growth)
		}
		return nil
	})
	return size
}

func TestVolumeGrowsByItselfToItsLimitAndItsWatchedManifestLetsIt(t *testing.T) {
	needXFS(t)
	t.Parallel()
	h := harness.New(t)
	manifest := func(limit string) string {
		return diskClass("c", "annotations: {belay/grow-at: 70%, belay/grow-limit: "+limit+"}", onXFS) + app("db", sized("c", "300Mi")) +
			diskClass("fixed", "", onXFS) + app("fixed", sized("fixed", "300Mi"))
	}
	file := h.Write("manifests/db.yaml", manifest("360Mi"))
	e := serve(t, h, "--manifests", h.Dir+"/manifests")
	awaitRows(t, h, "get workloads", "^db ready", "^fixed ready")
	path := h.Path("db", "v")
	fillTo(h, h.Path("fixed", "v"), 95)
	fillTo(h, path, 75)
	if size := awaitGrown(t, h, 300*mebibyte); size != 360*mebibyte {
		t.Fatalf("it grew to %d bytes", size)
	}
	fillTo(h, path, 80)
	awaitRows(t, h, "get claims", "^db bound c 360Mi .* has reached the limit of 360Mi", "^fixed bound fixed 300Mi ")
	e.Await("growing by itself from 300Mi to 360Mi", "has reached the limit of 360Mi")
	e.await(series{ofClaim("growth_limited", "db"): 1, ofClaim("growth_failed", "db"): 0})

	h.Must(os.Rename(h.Write("next", manifest("2Gi")), file))
	size := awaitGrown(t, h, 360*mebibyte)
	e.await(series{ofClaim("growth_limited", "db"): 0, "belay_warnings": 0})
	e.Stop()
	serve(t, h).await(series{"belay_warnings": 0, `belay_workload_volumes{step="ready"}`: 2})
	if now := claimOf(h, "db").Status; now.Size != size || now.Reason != "" {
		t.Errorf("after a restart: %+v", now)
	}
	h.OK("node", "drain")
}

func TestVolumeGrowsOnlyIntoThePoolsRoomAndEveryNodeShowsWhy(t *testing.T) {
	needXFS(t)
	t.Parallel()
	etcd := strings.Join(etcdtest.Start(t, etcdtest.Options{}).Endpoints, ",")
	a, b := harness.New(t), harness.New(t)
	pool := mountTmpfs(b, b.Dir+"/pool", "size=380m")
	first := serve(t, a, "--etcd", etcd, "--node", "a")
	first.await(series{"belay_leader": 1})
	second := serve(t, b, "--etcd", etcd, "--node", "b")
	b.Apply(diskClass("c", "", onXFS+", path: "+pool))
	b.Run("volume", "create", "db", "--grow-at", "80").Want(2, "such as 80%")
	b.Run("volume", "create", "db", "--grow-limit", "10").Want(2, "such as 100Gi")
	create := []string{"volume", "create", "db", "--class", "c", "--size", "300Mi"}
	b.OK(append(create, "--grow-at", "60%")...)
	b.Apply(document("Pod", "db", "volumes: [{name: v, persistentVolumeClaim: {claimName: db}}]"))
	awaitRows(t, a, "get claims", "cannot grow by itself: it has no limit")

	b.OK(append(create, "--grow-limit", "1Ti")...)
	fillTo(b, b.Path("db", "v"), 90)
	size := awaitGrown(t, b, 300*mebibyte)
	awaitRows(t, a, "get claims", "cannot grow by itself: its pool has no room")
	second.await(series{ofClaim("growth_failed", "db"): 1})
	b.OK(create...)
	if now := claimOf(a, "db").Status.Size; now != size || size < 335*mebibyte || size > 342*mebibyte {
		t.Errorf("it grew to %d bytes, and has %d", size, now)
	}
	if strings.Contains(first.Result().Stderr, "growing by itself from") {
		t.Error("a node that does not have the volume grew it")
	}

	b.Must(unix.Mount("", pool, "", unix.MS_REMOUNT, "size=450m"))
	awaitGrown(t, b, size)
	b.OK("delete", "pod", "db")
	b.WantNothingLeft()
}
