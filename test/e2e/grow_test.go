package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

const mebibyte, gibibyte = int64(1 << 20), int64(1 << 30)

func sized(name, class, size string) string {
	return claim(name, fmt.Sprintf("storageClassName: %s, resources: {requests: {storage: %s}}", class, size))
}

func claimNamed(h *host, name string) api.Claim { return harness.Get[api.Claim](h, "claim", name)[0] }

// wantSizes wants what a claim asks for, and what its volume has.
func wantSizes(t *testing.T, h *host, name string, asked, has int64) {
	t.Helper()
	c := claimNamed(h, name)
	equal(t, "the sizes asked for and had", [2]int64{c.Spec.Size, c.Status.Size}, [2]int64{asked, has})
}

func tryApply(h *host, manifest string) harness.Result {
	return h.Feed(manifest, "apply", "-f", "-", "--timeout=0").Wait()
}

func TestResizeLeavesEarlierRequestsValidAndRefusesSmallerOnes(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.Apply(sized("db", "dir", "1Gi") + user("db", "db"))
		h.OK("volume", "resize", "db", "2Gi")
		h.OK("volume", "resize", "db", "+1Gi")
		h.OK("volume", "resize", "db", "3Gi").Want(0, "unchanged")
		h.Apply(sized("db", "dir", "1Gi")).Want(0, "unchanged")
		h.OK("volume", "create", "db", "--size=1Gi")
		h.OK("run", "-v", "db:"+h.Dir+"/db", "--size=1Gi", "--", "true")
		h.Run("volume", "resize", "db", "1Gi").Want(1, "1Gi is smaller than its volume, which has 3Gi")
		tryApply(h, sized("db", "dir", "512Mi")).Want(1, "spec.resources.requests.storage", "cannot shrink")
		h.Run("volume", "resize", "db", "5").Want(2, "with its unit")
		h.Run("volume", "resize", "typo", "+1Gi").Want(1, "claim typo: does not exist")
		wantSizes(t, h, "db", 3*gibibyte, 3*gibibyte)

		h.Apply(sized("db", "dir", "4Gi"))
		wantSizes(t, h, "db", 4*gibibyte, 4*gibibyte)
		tryApply(h, sized("db", "dir", "1Gi")).Want(1, "cannot shrink")
	})
}

func TestVolumeThatIsFoundAgainHasItsGrownSize(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.OK("volume", "create", "db", "--size=1Gi")
	h.OK("volume", "resize", "db", "2Gi")
	h.Must(os.Remove(filepath.Join(h.Root, "store.db")))
	h.OK("volume", "create", "db", "--size=1Gi")
	wantSizes(t, h, "db", gibibyte, 2*gibibyte)
}

func TestWatchedClaimGrowsByItsFileAndByResize(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	file := h.Write("manifests/db.yaml", sized("db", "dir", "1Gi"))
	h.Serve("--manifests", filepath.Dir(file))
	await := func(name string, size int64) {
		sandbox.Eventually(t, func() error {
			for _, c := range harness.Get[api.Claim](h, "claims") {
				if c.Name == name && c.Status.Size == size && c.Status.State == api.StateBound {
					return nil
				}
			}
			return fmt.Errorf("claim %s does not have %d bytes", name, size)
		})
	}
	await("db", gibibyte)
	h.OK("volume", "resize", "db", "2Gi")
	h.Write(file, sized("db", "dir", "1Gi")+sized("other", "dir", "1Gi"))
	await("other", gibibyte)
	wantSizes(t, h, "db", 2*gibibyte, 2*gibibyte)
	h.Write(file, sized("db", "dir", "3Gi"))
	await("db", 3*gibibyte)
}

func TestOnlyAClassThatSaysSoRefusesGrowth(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		fixed := func(allow string) string {
			return object("storage.k8s.io/v1", "StorageClass", "fixed", "provisioner: dir"+allow)
		}
		h.Apply(fixed(", allowVolumeExpansion: false") + sized("db", "fixed", "1Gi"))
		h.Run("volume", "resize", "db", "2Gi").Want(1, "class fixed has allowVolumeExpansion: false")
		tryApply(h, sized("db", "fixed", "2Gi")).Want(1, "allowVolumeExpansion")
		wantSizes(t, h, "db", gibibyte, gibibyte)
		h.Apply(fixed("") + sized("db", "fixed", "2Gi"))
		wantSizes(t, h, "db", 2*gibibyte, 2*gibibyte)

		h.Apply(pv("host", "hostPath: {path: "+filepath.Dir(h.Write("host/file", ""))+"}") + boundTo("host"))
		h.Run("volume", "resize", "host", "2Gi").Want(1, "hostPath")
	})
}

func TestCSIVolumeGrowsWhileItIsInUse(t *testing.T) {
	eachWay(t, map[string]testdriver.Config{
		"at the controller": {Expansion: testdriver.AtController},
		"on the node":       {Expansion: testdriver.OnNode},
		"at both":           {Expansion: testdriver.AtControllerAndNode},
		"with no stage":     {Expansion: testdriver.AtControllerAndNode, NoStage: true},
	}, func(t *testing.T, h *host, config testdriver.Config) {
		config.Secrets = map[testdriver.Method]map[string]string{testdriver.Expand: {"key": "one"}, testdriver.NodeExpand: {"key": "two"}}
		d := h.Driver(config)
		manifest := secret("one", "key: one") + secret("two-db", "key: two") + class(`parameters: {
			csi.storage.k8s.io/controller-expand-secret-name: one, csi.storage.k8s.io/node-expand-secret-name: "two-${pvc.name}"}`) + sized("db", "csi", "1Gi")
		h.Apply(strings.ReplaceAll(manifest, "\n\t\t\t", "") + user("db", "db"))
		want := func(size int64) {
			t.Helper()
			has, onNode := d.Sizes(d.Volumes()[0].Handle)
			equal(t, "the driver's size", has, size)
			equal(t, "whether the node grew it", onNode == size, config.Expansion != testdriver.AtController)
			wantSizes(t, h, "db", size, size)
		}
		h.OK("volume", "resize", "db", "2Gi")
		want(2 * gibibyte)
		equal(t, "teardowns", len(d.Calls(testdriver.Unpublish, testdriver.Unstage, testdriver.Detach)), 0)

		h.OK("delete", "pod", "db")
		h.OK("volume", "resize", "db", "3Gi")
		h.Apply(user("db", "db"))
		want(3 * gibibyte)
		h.OK("delete", "pod", "db")
		h.WantNothingLeft()
	})
}

func TestOfflineDriverGrowsAVolumeBetweenItsWorkloads(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{Expansion: testdriver.AtControllerAndNode, Offline: true})
		h.Apply(class("reclaimPolicy: Retain") + sized("db", "csi", "1Gi") + user("db", "db"))
		h.Run("volume", "resize", "db", "2Gi", "--timeout=0").Want(1, "has not yet grown to 2Gi", "once workload db has released it")
		h.OK("get", "claims").Want(0, "not in use")
		h.OK("delete", "pod", "db")
		h.Apply(user("db", "db"))
		has, onNode := d.Sizes(d.Volumes()[0].Handle)
		equal(t, "the driver's sizes", [2]int64{has, onNode}, [2]int64{2 * gibibyte, 2 * gibibyte})

		// A claim that is made again with a larger size grows its retained volume.
		h.Delete(sized("db", "csi", "1Gi") + user("db", "db"))
		h.OK("volume", "create", "db", "--size=3Gi")
		wantSizes(t, h, "db", 3*gibibyte, 3*gibibyte)
		equal(t, "volumes", len(d.Volumes()), 1)
		h.WantNothingLeft()
	})
}

func TestRefusedRequestIsTakenBackOrCanBeLowered(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{Expansion: testdriver.AtControllerAndNode, MaxSize: 4 * gibibyte})
		h.Apply(class("reclaimPolicy: Retain") + sized("db", "csi", "1Gi") + user("db", "db"))
		h.OK("volume", "resize", "db", "2Gi")
		h.Run("volume", "resize", "db", "1Ti", "--timeout=0").Want(1, "cannot grow to 1Ti", "OutOfRange")
		wantSizes(t, h, "db", 2*gibibyte, 2*gibibyte)
		equal(t, "the growth's state", claimNamed(h, "db").Status.Growth.State, api.GrowthFailed)
		h.Apply(sized("db", "csi", "1Gi")).Want(0, "unchanged")

		tryApply(h, sized("db", "csi", "1Ti")).Want(1, "cannot grow to 1Ti")
		wantSizes(t, h, "db", 2*gibibyte, 2*gibibyte)
		equal(t, "the growth's state", claimNamed(h, "db").Status.Growth.State, api.GrowthFailed)
		tryApply(h, sized("db", "csi", "512Mi")).Want(1, "cannot shrink")
		h.Apply(sized("db", "csi", "1Gi"))
		wantSizes(t, h, "db", 2*gibibyte, 2*gibibyte)
		equal(t, "growth", claimNamed(h, "db").Status.Growth, nil)

		// The same request works once its cause is gone.
		d.Inject(testdriver.Fault{Method: testdriver.Expand, Code: codes.InvalidArgument})
		tryApply(h, sized("db", "csi", "3Gi")).Want(1, "cannot grow to 3Gi")
		d.Clear()
		h.Apply(sized("db", "csi", "3Gi"))
		wantSizes(t, h, "db", 3*gibibyte, 3*gibibyte)
	})
}

func TestRequestThatOnlyTheNodeRefusesCanBeLowered(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{Expansion: testdriver.OnNode, MaxSize: 4 * gibibyte})
		h.Apply(class("reclaimPolicy: Retain") + sized("db", "csi", "1Gi") + user("db", "db"))
		h.Run("volume", "resize", "db", "1Ti", "--timeout=0").Want(1, "cannot grow to 1Ti", "OutOfRange")
		h.OK("get", "claims").Want(0, "cannot grow to 1Ti", "ask for less")
		h.OK("volume", "resize", "db", "1Gi")
		wantSizes(t, h, "db", gibibyte, gibibyte)

		// A refused size never counts as one that the volume had.
		for _, size := range []string{"1Ti", "2Ti", "8Gi"} {
			h.Run("volume", "resize", "db", size, "--timeout=0").Want(1, "cannot grow to "+size, "ask for less")
		}
		h.Run("volume", "resize", "db", "512Mi").Want(1, "has 1Gi and cannot shrink")
		tryApply(h, sized("db", "csi", "3Ti")).Want(1, "cannot grow to 3Ti")
		h.Apply(sized("db", "csi", "1Gi"))
		h.Run("volume", "resize", "db", "1Ti", "--timeout=0").Want(1, "cannot grow to 1Ti")
		h.OK("volume", "resize", "db", "2Gi")
		wantSizes(t, h, "db", 2*gibibyte, 2*gibibyte)
		has, _ := d.Sizes(d.Volumes()[0].Handle)
		equal(t, "the driver's size", has, 2*gibibyte)
	})
}

func TestNodeThatCannotGrowAMountedVolumeIsNotAskedAgainUntilTheNextMount(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{Expansion: testdriver.AtControllerAndNode})
		manifest := class("reclaimPolicy: Retain") + sized("db", "csi", "1Gi") + user("db", "db")
		h.Apply(manifest)
		d.Inject(testdriver.Fault{Method: testdriver.NodeExpand, Code: codes.FailedPrecondition, Times: 1})
		h.Run("volume", "resize", "db", "2Gi", "--timeout=0").Want(1, "next mounted", "workload db")
		h.Apply(manifest)
		h.OK("get", "claims").Want(0, "next mounted")
		equal(t, "calls on the node", len(d.Calls(testdriver.NodeExpand)), 1)
		h.OK("delete", "pod", "db")
		h.Apply(manifest)
		_, onNode := d.Sizes(d.Volumes()[0].Handle)
		equal(t, "the size on the node", onNode, 2*gibibyte)
		equal(t, "growth", claimNamed(h, "db").Status.Growth, nil)
	})
}

func TestDriverThatCannotGrowRefusesAtOnce(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.Driver(testdriver.Config{})
		h.Apply(class("reclaimPolicy: Retain") + sized("db", "csi", "1Gi"))
		h.Run("volume", "resize", "db", "2Gi", "--timeout=0").Want(1, "cannot grow a volume")
		wantSizes(t, h, "db", gibibyte, gibibyte)
	})
}

func TestManifestOfAVolumeStillAppliesAfterItHasGrown(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.Driver(testdriver.Config{Expansion: testdriver.AtController}).AddVolume("db")
		manifest := pv("db", "csi: {driver: "+testdriver.DefaultName+", volumeHandle: db}") + boundTo("db")
		h.Apply(manifest)
		h.OK("volume", "resize", "db", "2Gi")
		h.Apply(manifest).Want(0, "volume db unchanged", "claim db unchanged")
		wantSizes(t, h, "db", 2*gibibyte, 2*gibibyte)
	})
}
