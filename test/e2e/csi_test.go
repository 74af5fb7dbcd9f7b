package e2e

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

var lifeCycle = []testdriver.Method{
	testdriver.Create, testdriver.Attach, testdriver.Stage, testdriver.Publish,
	testdriver.Unpublish, testdriver.Unstage, testdriver.Detach, testdriver.Delete,
}

func lifeCycleWithout(skipped ...testdriver.Method) []testdriver.Method {
	return slices.DeleteFunc(slices.Clone(lifeCycle), func(m testdriver.Method) bool { return slices.Contains(skipped, m) })
}

// wantDriversVolume fails unless the workload's files land in the driver's volume.
func wantDriversVolume(t *testing.T, h *host, d *testdriver.Driver, workload string) (handle string) {
	t.Helper()
	path := h.Path(workload, "v")
	plant(h, path)
	for _, call := range d.Calls(testdriver.Publish) {
		if call.TargetPath == path {
			handle = call.Volume
		}
	}
	wantCanary(t, d.VolumeDir(handle))
	return handle
}

func TestVolumeGoesUpAndDownInOrder(t *testing.T) {
	type shape struct {
		config   testdriver.Config
		settings string
		skipped  []testdriver.Method
	}
	attach, stage := []testdriver.Method{testdriver.Attach, testdriver.Detach}, []testdriver.Method{testdriver.Stage, testdriver.Unstage}
	eachWay(t, map[string]shape{
		"every step":           {},
		"no attach":            {config: testdriver.Config{NoAttach: true}, skipped: attach},
		"attach not required":  {config: testdriver.Config{NoAttach: true}, settings: settings("attachRequired: false"), skipped: attach},
		"no stage":             {config: testdriver.Config{NoStage: true}, skipped: stage},
		"stage mounts nothing": {config: testdriver.Config{Staging: testdriver.MountNothing}},
		"stage mounts below":   {config: testdriver.Config{Staging: testdriver.MountBelow}},
	}, func(t *testing.T, h *host, s shape) {
		d := h.Driver(s.config)
		manifest := s.settings + class("") + app("web")
		h.Apply(manifest)
		wantDriversVolume(t, h, d, "web")
		h.Delete(manifest)
		h.WantNothingLeft()
		equal(t, "volumes at the driver", len(d.Volumes()), 0)
		equal(t, "calls", methods(d), lifeCycleWithout(s.skipped...))
	})
}

func TestDriverInTwoHalves(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		node := h.Driver(testdriver.Config{Services: testdriver.NodeOnly})
		apply := applying(h, class("")+app("web"), testdriver.DefaultName)
		h.Driver(testdriver.Config{Services: testdriver.ControllerOnly, Backend: node.Config.Backend})
		apply.Wait().Want(0)
		wantDriversVolume(t, h, node, "web")
		h.Delete(app("web"))
		h.WantNothingLeft()
	})
}

func TestClassReachesTheDriver(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		h.Apply(class("parameters: {tier: fast, csi.storage.k8s.io/fstype: xfs}, mountOptions: [noexec]") + app("web"))
		equal(t, "parameters", d.Calls(testdriver.Create)[0].Parameters, map[string]string{
			"tier":                             "fast",
			"csi.storage.k8s.io/pv/name":       harness.Get[api.Claim](h, "claim", "web")[0].Status.Volume,
			"csi.storage.k8s.io/pvc/name":      "web",
			"csi.storage.k8s.io/pvc/namespace": "default",
		})
		for _, call := range d.Calls(testdriver.Stage, testdriver.Publish) {
			equal(t, "mount flags", call.MountFlags, []string{"noexec"})
			equal(t, "filesystem", call.FSType, "xfs")
		}
	})
}

func TestClassCanWaitForAWorkload(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		h.Apply(class("volumeBindingMode: WaitForFirstConsumer") + claim("web", "storageClassName: csi"))
		equal(t, "calls", methods(d), nil)
		h.Apply(user("web", "web"))
		wantDriversVolume(t, h, d, "web")
	})
}

func staticVolume(name, handle, fields string) string {
	return pv(name, fmt.Sprintf("csi: {driver: %s, volumeHandle: %q, %s}", testdriver.DefaultName, handle, fields))
}

func TestStaticVolumeIsNeitherMadeNorDeleted(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		data := d.AddVolume("old")
		plant(h, data)
		manifest := staticVolume("web", "old", "volumeAttributes: {share: a}") + boundTo("web")
		h.Apply(manifest)
		wantCanary(t, h.Path("web", "v"))
		equal(t, "attributes", d.Calls(testdriver.Stage)[0].VolumeContext, map[string]string{"share": "a"})
		h.Delete(manifest)
		h.WantNothingLeft()
		equal(t, "calls", methods(d), lifeCycleWithout(testdriver.Create, testdriver.Delete))
		wantCanary(t, data)
	})
}

func TestHandleCannotLeadOutOfTheRoot(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{NoAttach: true})
		apply := applying(h, staticVolume("web", "../../outside", "")+boundTo("web"), "stage: ")
		awaitCalls(t, d, testdriver.Stage, 1)
		if path := d.Calls(testdriver.Stage)[0].StagingPath; !isPoint(h, path) {
			t.Errorf("the staging path is %s", path)
		}
		wantAbsent(t, h.Dir+"/outside")
		h.OK("delete", "pod", "web")
		apply.Wait().Want(1)
		h.WantNothingLeft()
	})
}

func TestInlineVolumeIsOnlyPublished(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{Secrets: map[testdriver.Method]map[string]string{testdriver.Publish: {"a": "b"}}})
		manifest := settings("volumeLifecycleModes: [Ephemeral], podInfoOnMount: true") + secret("key", "a: b") +
			podWith("web", "csi: {driver: "+testdriver.DefaultName+", volumeAttributes: {size: small}, nodePublishSecretRef: {name: key}}")
		h.Apply(manifest)
		wantDriversVolume(t, h, d, "web")
		attributes := d.Calls(testdriver.Publish)[0].VolumeContext
		for key, want := range map[string]string{
			"size":                             "small",
			"csi.storage.k8s.io/ephemeral":     "true",
			"csi.storage.k8s.io/pod.name":      "web",
			"csi.storage.k8s.io/pod.namespace": "default",
			"csi.storage.k8s.io/pod.uid":       h.Workload("web").UID,
		} {
			equal(t, key, attributes[key], want)
		}
		h.Delete(manifest)
		h.WantNothingLeft()
		equal(t, "calls", methods(d), []testdriver.Method{testdriver.Publish, testdriver.Unpublish})
	})
}

func TestDriverSettingsCanForbidInlineVolumes(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		applying(h, settings("volumeLifecycleModes: [Persistent]")+podWith("web", "csi: {driver: "+testdriver.DefaultName+"}"), "Ephemeral")
		equal(t, "calls", methods(d), nil)
	})
}

func TestRepublishRepeatsAtEachAudit(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	d := h.Driver(testdriver.Config{})
	h.Serve("--audit=50ms")
	h.Apply(settings("requiresRepublish: true") + class("") + app("web"))
	awaitCalls(t, d, testdriver.Publish, 3)
	equal(t, "mounts", len(h.Mounts()), 2)
	h.Delete(app("web"))
	h.WantNothingLeft()
}

func TestWorkloadsShareOneStage(t *testing.T) {
	eachWay(t, map[string]bool{"multi-writer driver": true, "plain driver": false}, func(t *testing.T, h *host, multiWriter bool) {
		d := h.Driver(testdriver.Config{MultiWriter: multiWriter})
		h.Apply(class("") + app("web") + podWith("reader", "persistentVolumeClaim: {claimName: web, readOnly: true}"))
		equal(t, "stages", len(d.Calls(testdriver.Stage)), 1)
		wantDriversVolume(t, h, d, "web")
		wantReadOnly(t, h.Path("reader", "v"))

		h.OK("delete", "pod", "web")
		equal(t, "unstages", len(d.Calls(testdriver.Unstage)), 0)
		wantCanary(t, h.Path("reader", "v"))
		h.OK("delete", "pod", "reader")
		h.WantNothingLeft()
	})
}

func TestAccessModesAreTranslated(t *testing.T) {
	eachWay(t, map[string]bool{"multi-writer driver": true, "plain driver": false}, func(t *testing.T, h *host, multiWriter bool) {
		want := map[api.AccessMode]string{
			api.ReadWriteOnce: "SINGLE_NODE_WRITER", api.ReadWriteOncePod: "SINGLE_NODE_WRITER",
			api.ReadOnlyMany: "MULTI_NODE_READER_ONLY", api.ReadWriteMany: "MULTI_NODE_MULTI_WRITER",
		}
		if multiWriter {
			want[api.ReadWriteOnce], want[api.ReadWriteOncePod] = "SINGLE_NODE_MULTI_WRITER", "SINGLE_NODE_SINGLE_WRITER"
		}
		d := h.Driver(testdriver.Config{MultiWriter: multiWriter})
		for mode, spelled := range want {
			before := len(d.Calls())
			manifest := claim("web", "storageClassName: csi, accessModes: ["+string(mode)+"]") + user("web", "web")
			h.Apply(class("") + manifest)
			for _, call := range d.Calls()[before:] {
				equal(t, string(mode)+" in "+string(call.Method), call.Mode, spelled)
			}
			h.Delete(manifest)
		}
	})
}

func TestReadWriteOncePodHasOneWorkloadAtATime(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.Apply(claim("data", "accessModes: [ReadWriteOncePod]") + user("first", "data"))
		plant(h, h.Path("first", "v"))
		second := applying(h, user("second", "data"), "workload first")
		equal(t, "mounts", len(h.Mounts()), 1)
		h.OK("delete", "pod", "first")
		second.Wait().Want(0)
		wantCanary(t, h.Path("second", "v"))
	})
}

func TestVolumeLimitIsKept(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{MaxVolumes: 1})
		h.Apply(class("") + app("first"))
		second := applying(h, app("second"), "allows node")
		h.OK("delete", "pod", "first")
		second.Wait().Want(0)
		for _, call := range d.Calls(testdriver.Attach) {
			equal(t, "error of an attach", call.Error, "")
		}
	})
}

func TestDriverThatCanApplyFSGroupIsGivenIt(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{MountGroup: true})
		group := fmt.Sprint(os.Getegid())
		h.Apply(class("") + claim("web", "storageClassName: csi") +
			pod("web", "securityContext: {fsGroup: "+group+"}, volumes: [{name: v, persistentVolumeClaim: {claimName: web}}]"))
		for _, call := range d.Calls(testdriver.Stage, testdriver.Publish) {
			equal(t, "group in "+string(call.Method), call.MountGroup, group)
		}
	})
}

func TestRetainedVolumeIsFoundAgainUntilDestroyed(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		h.Apply(class("reclaimPolicy: Retain") + app("web"))
		handle := wantDriversVolume(t, h, d, "web")
		h.Delete(app("web"))
		h.WantNothingLeft()
		equal(t, "state", harness.Get[api.Volume](h, "pv")[0].Status.State, api.StateRetained)

		h.Apply(app("other") + app("web"))
		wantCanary(t, h.Path("web", "v"))
		wantAbsent(t, h.Path("other", "v")+"/canary")
		h.Delete(app("other") + app("web"))
		equal(t, "deletes", len(d.Calls(testdriver.Delete)), 0)

		h.OK("volume", "destroy", "web")
		wantAbsent(t, d.VolumeDir(handle))
		equal(t, "volumes at the driver", len(d.Volumes()), 1)
	})
}

func TestDeletingWhatIsInUseWaitsForTheLastUser(t *testing.T) {
	eachWay(t, map[string]string{"claim": "pvc", "volume": "pv", "secret": "secret"}, func(t *testing.T, h *host, kind string) {
		d := h.Driver(testdriver.Config{})
		plant(h, d.AddVolume("old"))
		const volumes = "volumes: [{name: v, persistentVolumeClaim: {claimName: it}}, {name: s, secret: {secretName: it}}]"
		h.Apply(staticVolume("it", "old", "") + claim("it", "volumeName: it") + secret("it", "canary: "+canaryText) +
			pod("first", volumes) + pod("last", volumes))

		deleting := h.Start("delete", kind, "it")
		deleting.Await("used by")
		h.OK("delete", "pod", "first")
		h.OK("get", kind, "it").Want(0, "deleting")
		wantCanary(t, h.Path("last", "v"))
		wantCanary(t, h.Path("last", "s"))

		h.OK("delete", "pod", "last")
		if kind == "pv" {
			h.OK("delete", "pvc", "it")
		}
		deleting.Wait().Want(0)
		h.Run("get", kind, "it").Want(1)
		h.WantNothingLeft()
		wantCanary(t, d.VolumeDir("old"))
	})
}
