package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func TestDirVolumeOutlivesItsClaimUntilDestroyed(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		manifest := claim("data", "") + user("web", "data")
		h.Apply(manifest)
		mountAt(t, h.Path("web", "v"))
		plant(h, h.Path("web", "v"))
		h.Delete(manifest).Want(0, "belay volume destroy data")
		h.WantNothingLeft()

		h.Apply(manifest)
		wantCanary(t, h.Path("web", "v"))
		h.Run("volume", "destroy", "data").Want(1, "workload web")
		wantCanary(t, h.Path("web", "v"))

		h.Delete(manifest)
		h.OK("volume", "destroy", "data", "--now")
		equal(t, "copies of the data", filesWith(h, h.Root, canaryText), nil)
		h.WantNothingLeft()
	})
}

func TestEmptyDirGoesWithItsWorkload(t *testing.T) {
	eachWay(t, map[string]string{"disk": "", "memory": "medium: Memory"}, func(t *testing.T, h *host, fields string) {
		manifest := podWith("web", "emptyDir: {"+fields+"}")
		h.Apply(manifest)
		plant(h, h.Path("web", "v")+"/deep/down")
		h.Apply(manifest).Want(0, "unchanged")
		wantCanary(t, h.Path("web", "v")+"/deep/down")
		h.Delete(manifest)
		h.WantNothingLeft()
		equal(t, "copies of the data", filesWith(h, h.Root, canaryText), nil)
	})
}

func TestMemoryEmptyDirIsLimited(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.Apply(podWith("web", "emptyDir: {medium: Memory, sizeLimit: 1Mi}"))
		path := h.Path("web", "v")
		equal(t, "filesystem", mountAt(t, path).Type, "tmpfs")
		if err := os.WriteFile(path+"/big", make([]byte, 2<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
			t.Fatal("writing past the limit:", err)
		}
	})
}

func TestMountInsideEmptyDirSurvivesTeardown(t *testing.T) {
	eachWay(t, map[string]string{"disk": "", "memory": "medium: Memory"}, func(t *testing.T, h *host, fields string) {
		h.Apply(podWith("web", "emptyDir: {"+fields+"}"))
		precious, inside := h.Dir+"/precious", h.Path("web", "v")+"/share"
		bind(h, precious, inside)
		plant(h, precious)

		deleting := h.Start("delete", "pod", "web")
		deleting.Await("unpublish: ", "share")
		wantCanary(t, inside)

		h.Must(unix.Unmount(inside, 0))
		deleting.Wait().Want(0)
		wantCanary(t, precious)
		h.WantNothingLeft()
	})
}

func TestHostDirectoriesComeWithTheirSubMounts(t *testing.T) {
	eachWay(t, map[string]string{
		"hostPath in a pod": podWith("web", "hostPath: {path: DIR, type: Directory}"),
		"hostPath volume":   pv("web", "hostPath: {path: DIR}") + boundTo("web"),
		"local volume":      pv("web", "local: {path: DIR}") + boundTo("web"),
	}, func(t *testing.T, h *host, manifest string) {
		dir := h.Dir + "/data"
		plant(h, dir)
		plant(h, mountTmpfs(h, dir+"/disk"))
		manifest = strings.ReplaceAll(manifest, "DIR", dir)
		h.Apply(manifest)
		path := h.Path("web", "v")
		wantCanary(t, path)
		wantCanary(t, path+"/disk")
		h.Write(path+"/disk/new", "written")

		h.Delete(manifest)
		h.WantNothingLeft()
		wantCanary(t, dir)
		h.WantFile(dir+"/disk/new", "written")
	})
}

func TestReadOnlyCoversSubMounts(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		dir := h.Dir + "/data"
		mountTmpfs(h, dir+"/disk")
		h.Apply(pv("data", "local: {path: "+dir+"}") + claim("data", `storageClassName: "", resources: {requests: {storage: 1Gi}}`) +
			podWith("web", "persistentVolumeClaim: {claimName: data, readOnly: true}"))
		wantReadOnly(t, h.Path("web", "v"))
		wantReadOnly(t, h.Path("web", "v")+"/disk")
		plant(h, dir+"/disk")
	})
}

func TestHostPathWaitsForItsDirectory(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		dir := h.Dir + "/late"
		apply := applying(h, podWith("web", "hostPath: {type: Directory, path: "+dir+"}"), dir)
		wantAbsent(t, dir)
		h.Run("path", "web", "v").Want(1)
		plant(h, dir)
		apply.Wait().Want(0)
		wantCanary(t, h.Path("web", "v"))
	})
}

func TestHostPathCanBeAFile(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		file := plant(h, h.Dir)
		h.Apply(podWith("web", "hostPath: {type: File, path: "+file+"}"))
		h.WantFile(h.Path("web", "v"), canaryText)
		h.OK("delete", "pod", "web")
		h.WantNothingLeft()
		wantCanary(t, h.Dir)
	})
}

// The sandbox has no NFS server, so a script stands in for the mount helper.
func TestNFSFailureIsShownAndHandsOutNothing(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	helper := h.Write("bin/mount.nfs", "#!/bin/sh\necho \"no route to $1\" >&2\nexit 32\n")
	h.Must(os.Chmod(helper, 0o755))
	h.Env = []string{"PATH=" + filepath.Dir(helper) + ":" + os.Getenv("PATH")}
	applying(h, podWith("web", "nfs: {server: 127.0.0.1, path: /export}"), "no route to 127.0.0.1:/export").Kill()
	h.Run("path", "web", "v").Want(1)
	h.OK("delete", "pod", "web")
	h.WantNothingLeft()
}

func subPathPod(dir, subPath string) string {
	return pod("web", fmt.Sprintf(`volumes: [{name: v, hostPath: {path: %s}}],
  containers: [{name: c, volumeMounts: [{name: v, mountPath: /data, subPath: %s}]}]`, dir, subPath))
}

func TestSubPathIsMadeAndKept(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		dir := h.Dir + "/data"
		plant(h, dir)
		h.Apply(subPathPod(dir, "a/b"))
		path := h.Workload("web").Status.Volumes[0].SubPaths["a/b"]
		mountAt(t, path)
		plant(h, path)
		h.OK("delete", "pod", "web")
		h.WantNothingLeft()
		wantCanary(t, dir+"/a/b")
	})
}

func TestSubPathCannotLeaveItsVolume(t *testing.T) {
	eachWay(t, map[string]string{"existing": "link", "missing": "link/new"}, func(t *testing.T, h *host, subPath string) {
		dir, outside := h.Dir+"/data", h.Dir+"/outside"
		plant(h, dir)
		plant(h, outside)
		h.Must(os.Symlink(outside, dir+"/link"))
		apply := applying(h, subPathPod(dir, subPath), "subPath "+subPath)
		h.Run("path", "web", "v").Want(1)
		h.OK("delete", "pod", "web")
		apply.Wait().Want(1)
		h.WantNothingLeft()
		wantAbsent(t, outside+"/new")
	})
}
