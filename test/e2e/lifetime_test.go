package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestOneVolumeUnderTwoNamesIsStagedOnce(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		plant(h, d.AddVolume("old"))
		first, second := staticVolume("first", "old", "")+boundTo("first"), staticVolume("second", "old", "")+boundTo("second")
		h.Apply(first)
		h.Apply(second)
		equal(t, "mounts", len(h.Mounts()), 3)
		h.Delete(first)
		wantCanary(t, h.Path("second", "v"))
		h.Delete(second)
		h.WantNothingLeft()
	})
}

func TestWorkloadIsMadeAgainOnlyOnceItHasGone(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		h.Apply(class("") + app("web"))
		wantDriversVolume(t, h, d, "web")
		d.Inject(testdriver.Fault{Method: testdriver.Unstage, Stall: true})
		deleting := h.Start("delete", "pod", "web")
		d.WaitStalled(1)
		h.Feed(app("web"), "apply", "-f", "-").Wait().Want(1, "being deleted")
		d.Release()
		deleting.Wait().Want(0)
		h.Apply(app("web"))
		wantCanary(t, h.Path("web", "v"))
	})
}

func TestReclaimPolicyCanChangeBeforeTheClaimGoes(t *testing.T) {
	type change struct{ from, to string }
	eachWay(t, map[string]change{"to Retain": {"Delete", "Retain"}, "to Delete": {"Retain", "Delete"}}, func(t *testing.T, h *host, c change) {
		d := h.Driver(testdriver.Config{})
		d.AddVolume("old")
		volume := func(policy string) string {
			return pv("web", "persistentVolumeReclaimPolicy: "+policy+", csi: {driver: "+testdriver.DefaultName+", volumeHandle: old}")
		}
		h.Apply(volume(c.from) + boundTo("web"))
		h.Apply(volume(c.to)).Want(0, "configured")
		h.Delete(boundTo("web"))
		equal(t, "the data was kept", len(d.Volumes()) == 1, c.to == "Retain")
	})
}

func TestDestroyKeepsWhatIsMountedInTheVolume(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.OK("volume", "create", "data")
		data, _ := filepath.Glob(filepath.Join(h.Root, layout.Volumes, "dir", "*"))
		precious, inside := h.Dir+"/precious", data[0]+"/share"
		bind(h, precious, inside)
		plant(h, precious)
		destroying := h.Start("volume", "destroy", "data")
		destroying.Await(inside)
		wantCanary(t, inside)
		h.Must(unix.Unmount(inside, 0))
		destroying.Wait().Want(0)
		wantCanary(t, precious)
		wantAbsent(t, data[0])
	})
}

func TestHostPathAboveTheRootIsNotMounted(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.Feed(podWith("agent", "hostPath: {path: "+h.Dir+"}"), "apply", "-f", "-").Wait().Want(1, "overlaps belay's root")
		equal(t, "mounts", len(h.Mounts()), 0)
	})
}

func TestWatchFollowsAWorkload(t *testing.T) {
	harness.BothWays(t, func(_ *testing.T, h *host) {
		watch := h.Start("get", "pods", "--watch")
		apply := applying(h, user("web", "data"))
		watch.Await("waiting")
		h.OK("volume", "create", "data")
		apply.Wait().Want(0)
		watch.Await("1/1")
		watch.Signal(syscall.SIGINT)
		watch.Wait().Want(0)
	})
}

func TestIdleRootCanBeMoved(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	manifest := claim("data", "") + user("web", "data")
	h.Apply(manifest)
	plant(h, h.Path("web", "v"))
	h.Delete(manifest)
	h.Must(unix.Unmount(h.Root, 0))
	h.Must(os.Rename(h.Root, h.Dir+"/moved"))
	h.Root = h.Dir + "/moved"
	h.Apply(manifest)
	wantCanary(t, h.Path("web", "v"))
}

func TestServeOutlivesItsHelper(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	serve := h.Serve()
	h.Apply(podWith("first", "emptyDir: {}"))
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	killed := 0
	for _, stat := range stats {
		data, _ := os.ReadFile(stat)
		var pid, parent int
		var name, state string
		if n, _ := fmt.Sscan(string(data), &pid, &name, &state, &parent); n == 4 && parent == serve.PID() {
			h.Must(unix.Kill(pid, unix.SIGKILL))
			killed++
		}
	}
	equal(t, "helpers", killed, 1)
	h.Apply(podWith("second", "emptyDir: {}"))
	mountAt(t, h.Path("first", "v"))
}
