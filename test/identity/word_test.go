package identity

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

const (
	scratch = "{name: scratch, emptyDir: {}}"
	memory  = "{name: memory, emptyDir: {medium: Memory}}"
)

func TestDestroyStaysInItsNamespace(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	driver := h.Driver(testdriver.Config{})
	canary := h.Write(filepath.Join(driver.AddVolume("disk-1"), "canary"), "kept")
	h.Apply(`
{apiVersion: v1, kind: PersistentVolume, metadata: {name: db}, spec: {storageClassName: test, capacity: {storage: 1Gi},
 accessModes: [ReadWriteOnce], csi: {driver: `+testdriver.DefaultName+`, volumeHandle: disk-1}}}
`+claim("db"), "-n", "prod")

	for _, verb := range []string{"destroy", "forget"} {
		h.Run("-n", "staging", "volume", verb, "db").Want(1, "-n prod")
	}
	h.OK("-n", "prod", "get", "claim", "db").Want(0, "bound")
	h.WantFile(canary, "kept")
}

func TestDrainKeepsEmptyDirsUntilTheirWorkloadIsDeleted(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		h.Driver(testdriver.Config{})
		manifest := class(testdriver.DefaultName, api.Delete) + claim("db") + pod("db", data("db"), scratch, memory)
		h.Apply(manifest)
		write(h, "db", "scratch", "on disk")
		write(h, "db", "memory", "in memory")

		h.OK("node", "drain")
		if mounted := h.Mounts(); len(mounted) != 1 || mounted[0].Type != "tmpfs" {
			t.Fatalf("want only the emptyDir in memory mounted, got %v", mounted)
		}
		h.OK("node", "resume")
		h.Apply(manifest)
		wantData(h, "db", "scratch", "on disk")
		wantData(h, "db", "memory", "in memory")

		h.OK("node", "drain")
		h.Delete(manifest)
		sandbox.Eventually(t, h.Leftovers)
		wantScratchDirs(t, h, 0)
	})
}

func wantScratchDirs(t *testing.T, h *harness.Host, want int) {
	t.Helper()
	if entries, _ := os.ReadDir(filepath.Join(h.Root, "volumes", "emptydir")); len(entries) != want {
		t.Fatalf("want %d emptyDirs on disk, got %v", want, entries)
	}
}

func TestEditOfAWatchedPodKeepsTheEmptyDirsThatItStillHas(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Write("manifests/db.yaml", pod("db", scratch, memory, "{name: dropped, emptyDir: {}}"))
	h.Serve("--manifests", "manifests")
	await := func(volume string) {
		sandbox.Eventually(t, func() error { return h.Command("path", "db", volume).Run() })
	}
	for _, volume := range []string{"scratch", "memory", "dropped"} {
		await(volume)
		write(h, "db", volume, volume)
	}

	h.Write("manifests/db.yaml", pod("db", scratch, memory, "{name: added, emptyDir: {}}"))
	await("added")
	for _, volume := range []string{"scratch", "memory"} {
		await(volume)
		wantData(h, "db", volume, volume)
	}
	wantScratchDirs(t, h, 2)
}

func TestApplyTakesBackTheDeletionOfAClaimInUse(t *testing.T) {
	eachDriver(t, func(_ *testing.T, h *harness.Host, driver string) {
		h.Apply(db(driver, api.Delete))
		write(h, "db", "data", "kept")
		waits(h.Start("delete", "claim", "db"), "apply it again")
		h.Apply(db(driver, api.Delete) + pod("reader", data("db")))
		h.Delete(pod("db") + pod("reader"))
		h.Apply(pod("db", data("db")))
		wantData(h, "db", "data", "kept")
	})
}
