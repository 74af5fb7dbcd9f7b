package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

const (
	keptClaim = "{name: kept, persistentVolumeClaim: {claimName: kept}}"
	scratch   = "{name: scratch, emptyDir: {}}"
)

func webWith(volumes ...string) string {
	return pod("web", "volumes: ["+strings.Join(volumes, ", ")+"]")
}

// holdOpen returns a check that a volume of web still has the mount, and the open file, that it has now.
func holdOpen(t *testing.T, h *host, volume string) (check func(), file *os.File) {
	path := h.Path("web", volume)
	file, err := os.Create(filepath.Join(path, "open"))
	h.Must(err)
	t.Cleanup(func() { file.Close() })
	id, written := mountAt(t, path).ID, ""
	return func() {
		t.Helper()
		equal(t, "the mount of "+volume, mountAt(t, h.Path("web", volume)).ID, id)
		_, err := file.WriteString("x")
		h.Must(err)
		written += "x"
		h.WantFile(file.Name(), written)
	}, file
}

func TestEditOfAPodTouchesOnlyTheVolumesThatChanged(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		const added = "{name: v, persistentVolumeClaim: {claimName: a}}"
		h.Apply(class("") + claim("kept", "") + claim("a", "storageClassName: csi") + claim("b", "") + webWith(keptClaim, scratch))
		undisturbed, file := holdOpen(t, h, "kept")
		scratchDir, uid := h.Path("web", "scratch"), h.Workload("web").UID
		plant(h, scratchDir)

		h.Apply(webWith(added, keptClaim, scratch))
		plant(h, h.Path("web", "v"))
		h.Apply(webWith(strings.Replace(added, "a}", "a, readOnly: true}", 1), keptClaim, scratch))
		wantReadOnly(t, h.Path("web", "v"))
		wantCanary(t, h.Path("web", "v"))
		h.Apply(webWith(strings.Replace(added, "a}", "b}", 1), keptClaim, scratch))
		wantAbsent(t, h.Path("web", "v")+"/canary")
		awaitCalls(t, d, testdriver.Detach, 1)
		wantCanary(t, scratchDir)
		undisturbed()

		const warning = "this edit deletes the files of emptyDir scratch"
		h.Apply(webWith(keptClaim), "--dry-run").Want(0, warning)
		wantCanary(t, scratchDir)
		h.Apply(webWith(keptClaim)).Want(0, warning)
		wantAbsent(t, scratchDir)
		equal(t, "files with the canary", filesWith(h, h.Root+"/volumes/emptydir", canaryText), nil)
		undisturbed()
		equal(t, "the UID", h.Workload("web").UID, uid)

		file.Close()
		h.Delete(webWith())
		sandbox.Eventually(t, h.Leftovers)
	})
}

func TestSubPathsOfAMountedVolumeCanChange(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		with := func(subPath string) string {
			return pod("web", "volumes: ["+scratch+"], containers: [{name: c, volumeMounts: [{name: scratch, mountPath: /a, subPath: "+subPath+"}]}]")
		}
		h.Apply(with("one"))
		undisturbed, file := holdOpen(t, h, "scratch")
		plant(h, h.Path("web", "scratch")+"/two")
		h.Apply(with("two"))
		wantCanary(t, h.Workload("web").Status.Volumes[0].SubPaths["two"])
		undisturbed()
		file.Close()
		h.Delete(with("two"))
		h.WantNothingLeft()
	})
}

func TestRemovedVolumeThatIsBusyWaitsThroughAKill(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	serve := h.Serve()
	h.Apply(claim("kept", "") + webWith(keptClaim, scratch))
	undisturbed, _ := holdOpen(t, h, "kept")
	_, busy := holdOpen(t, h, "scratch")

	applying(h, webWith(keptClaim), "scratch", "unpublish", "in use by").Kill()
	serve.Kill()
	h.Serve()
	sandbox.Eventually(t, func() error { return h.Command("path", "web", "kept").Run() })
	undisturbed()
	h.WantFile(busy.Name(), "")
	busy.Close()
	h.Apply(webWith(keptClaim))
	wantAbsent(t, busy.Name())
	undisturbed()
}

func TestEditOfAWatchedPodLeavesItsOtherVolumesMounted(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Write("manifests/web.yaml", claim("kept", "")+webWith(keptClaim, scratch))
	serve := h.Serve("--manifests", "manifests")
	await := func(volume string) {
		sandbox.Eventually(t, func() error { return h.Command("path", "web", volume).Run() })
	}
	await("kept")
	await("scratch")
	undisturbed, _ := holdOpen(t, h, "kept")
	removed := h.Path("web", "scratch")

	h.Write("manifests/web.yaml", claim("kept", "")+webWith(keptClaim, "{name: added, emptyDir: {}}"))
	await("added")
	awaitAbsent(t, removed)
	serve.Await("this edit deletes the files of emptyDir scratch")
	undisturbed()
}

func TestEmptyDirGrowsInMemoryAndIsOtherwiseLeftAsItIs(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		with := func(memory, disk string) string {
			return webWith("{name: memory, emptyDir: {"+memory+"}}", "{name: scratch, emptyDir: {"+disk+"}}")
		}
		const small, large = "medium: Memory, sizeLimit: 4Mi", "medium: Memory, sizeLimit: 8Mi"
		h.Apply(with(small, ""))
		inMemory, _ := holdOpen(t, h, "memory")
		onDisk, _ := holdOpen(t, h, "scratch")

		h.Apply(with(large, ""))
		var stat unix.Statfs_t
		h.Must(unix.Statfs(h.Path("web", "memory"), &stat))
		equal(t, "the limit", stat.Blocks*uint64(stat.Bsize), 8<<20)
		for manifest, field := range map[string]string{
			with(small, ""):               "volumes[0].emptyDir.sizeLimit",
			with("sizeLimit: 8Mi", ""):    "volumes[0].emptyDir.medium",
			with(large, "sizeLimit: 1Mi"): "volumes[1].emptyDir.sizeLimit",
		} {
			h.Feed(manifest, "apply", "-f", "-").Wait().Want(1, field, "files would be lost")
		}
		h.Apply(with(large, "")).Want(0, "unchanged")
		inMemory()
		onDisk()
	})
}

func TestAccessModesOfAnIdleClaimCanChange(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.Driver(testdriver.Config{})
		with := func(class, mode string) string {
			return claim(class, "storageClassName: "+class+", accessModes: ["+mode+"]")
		}
		h.Apply(class(""))
		for _, name := range []string{"dir", "csi"} {
			h.Apply(with(name, "ReadWriteOncePod") + user("first", name))
			plant(h, h.Path("first", "v"))
			h.Feed(with(name, "ReadWriteOnce"), "apply", "-f", "-").Wait().Want(1, "spec.accessModes", "workload first uses it")
			h.Delete(user("first", name))

			h.Apply(with(name, "ReadWriteOnce") + user("first", name) + user("second", name))
			wantCanary(t, h.Path("second", "v"))
			h.Delete(user("first", name) + user("second", name))
		}
		h.Feed(with("csi", "ReadWriteMany"), "apply", "-f", "-").Wait().Want(1, "has the access modes [ReadWriteOnce], not [ReadWriteMany]")
		equal(t, "the modes", harness.Get[api.Claim](h, "claim", "csi")[0].Spec.AccessModes, []api.AccessMode{api.ReadWriteOnce})
	})
}

func TestNewMountOptionsHoldFromTheNextMount(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.Driver(testdriver.Config{})
		h.Apply(claim("db", "") + user("db", "db") + class("") + app("shared"))
		nosuid := func() bool { return strings.Contains(mountAt(t, h.Path("db", "v")).Options, "nosuid") }
		withOptions := func(claim, options string) string {
			return strings.Replace(h.OK("get", "volume", claim, "-o", "manifest").Stdout, "spec:\n", "spec:\n  mountOptions: ["+options+"]\n", 1)
		}
		h.Apply(withOptions("db", "suid, dev")).Want(0, "keeps the old mount options")
		equal(t, "nosuid while it stays mounted", nosuid(), true)
		h.Delete(user("db", "db"))
		h.Apply(user("db", "db"))
		equal(t, "nosuid at the next mount", nosuid(), false)

		// One staged filesystem has one set of options, so a second user shares the old ones.
		h.Apply(withOptions("shared", "noexec"))
		h.Apply(user("second", "shared"), "--timeout=20s")
	})
}
