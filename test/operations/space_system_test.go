//go:build system

package operations

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func diskClass(name, metadata, parameters string) string {
	return fmt.Sprintf("---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s, %s}, provisioner: disk, parameters: {%s}}\n",
		name, metadata, parameters)
}

func sized(class, size string) string {
	return "storageClassName: " + class + ", resources: {requests: {storage: " + size + "}}"
}

const onXFS = "csi.storage.k8s.io/fstype: xfs"

func TestIdleImageShowsWhatItDidWhileMounted(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "mkfs.xfs")
	t.Parallel()
	for _, kind := range []string{"ext4", "xfs"} {
		h := harness.New(t)
		manifest := diskClass("c", "", "csi.storage.k8s.io/fstype: "+kind) + app("db", sized("c", "400M"))
		h.Apply(manifest)
		for i := range 50 {
			h.Write(fmt.Sprint(h.Path("db", "v"), "/", i), "")
		}
		fill(h, h.Path("db", "v"), 40)
		mounted := awaitUsage(t, h, "db", api.UsageMeasured, "")
		awaitRows(t, h, "get claims -o wide", `^db bound c 400M .* `+h.Root+`/volumes/disk/pvc-\w+.img /dev/loop\d+ workload db`)
		h.OK("delete", "pod", "db")
		idle := awaitUsage(t, h, "db", api.UsageMeasured, "")
		// A mounted XFS counts as used the few percent that it sets aside for its own trees.
		near := func(a, b int64) bool { return max(a-b, b-a) < 10*mebibyte }
		if !near(*idle.Used, *mounted.Used) || !near(*idle.Available, *mounted.Available) || idle.Inodes.Used != mounted.Inodes.Used || idle.Device != "" {
			t.Errorf("%s: mounted %d, %d and %v; idle %d, %d and %v", kind, *mounted.Used, *mounted.Available, mounted.Inodes, *idle.Used, *idle.Available, idle.Inodes)
		}
		awaitRows(t, h, "describe claim db", "^Image: "+idle.Image+"$")
		awaitPools(t, h, func(p []api.Pool) bool { return p[0].Promised/1e6 == 400 && p[0].Used == *idle.Used })
		h.Delete(manifest)
		h.WantNothingLeft()
	}
}

func TestPoolFullOfReservesIsNoEmergencyButAFullDiskVolumeIs(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	t.Parallel()
	h := harness.New(t)
	pool := mountTmpfs(h, h.Dir+"/pool", "size=100m")
	manifest := diskClass("c", "", "path: "+pool) + app("db", sized("c", "92Mi"))
	h.Apply(manifest)
	fill(h, h.Path("db", "v"), int(*awaitUsage(t, h, "db", api.UsageMeasured, "").Available/mebibyte)-3)
	awaitFinding(t, h, "volume-nearly-full", pool+"/disk/", "`belay volume resize db +46Mi`")
	if f := findingOf(h, "pool-nearly-full"); f.Path == pool {
		t.Errorf("with reserves alone: %+v", f)
	}
	h.Apply(diskClass("thin", "", `preallocate: "false", path: `+pool) + document("PersistentVolumeClaim", "thin", sized("thin", "1Gi")+", volumeMode: Block"))
	awaitFinding(t, h, "pool-nearly-full", pool, "1 volume")
	awaitRows(t, h, "df", pool+` 100Mi \S+ 1116Mi `)
	h.OK("delete", "pod", "db")
	h.WantNothingLeft()
}

func TestHungPoolHoldsUpNeitherDfNorListingNorScrape(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	t.Parallel()
	h := harness.New(t)
	pool := mountTmpfs(h, h.Dir+"/pool", "")
	e := serve(t, h, "--audit", "1h")
	h.Apply("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: far}, provisioner: dir, parameters: {path: " + pool + "}}\n" +
		diskClass("fardisk", "", "path: "+pool) + document("PersistentVolumeClaim", "image", sized("fardisk", "16Mi")) +
		document("PersistentVolumeClaim", "far", "storageClassName: far") + app("near", ""))
	hung := fusetest.Mount(t, pool)
	hung.Swallow()
	look := func() {
		awaitPools(t, h, func(p []api.Pool) bool { return len(p) == 2 && p[0].Volumes == 1 && p[1].Reason != "" })
		awaitRows(t, h, "get claims", `^far bound far unlimited unknown `, `^image bound fardisk 16Mi unknown `, `^near bound dir unlimited \d`)
	}
	look()
	e.await(series{`belay_pool_up{pool="` + pool + `"}`: 0, `belay_pool_up{pool="` + h.Root + `/volumes"}`: 1, ofClaim("growth_failed", "near"): 0})
	before := hung.Requests()
	look()
	h.Run("df").Want(1, "does not answer")
	if more := hung.Requests() - before; more > 0 {
		t.Errorf("the hung pool was asked %d more questions", more)
	}
	e.Stop()
	look()
	hung.Kill()
	h.Must(unix.Unmount(pool, unix.MNT_DETACH))
	awaitUsage(t, h, "image", api.UsageMeasured, "")
}
