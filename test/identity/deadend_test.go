package identity

import (
	"path/filepath"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestVolumesOfADriverThatIsGoneCanBeForgotten(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		driver := h.Driver(testdriver.Config{AllowViolations: true})
		inline := pod("inline", "{name: own, csi: {driver: "+testdriver.DefaultName+"}}")
		h.Apply(db(testdriver.DefaultName, api.Delete) + claim("idle") + inline)
		write(h, "db", "data", "kept")
		handle := harness.Get[api.Volume](h, "volume", volumeOf(h, "db"))[0].Spec.CSI.Handle
		driver.Kill()

		h.Run("volume", "forget", "db").Want(1, "is used by workload db")
		waits(h.Start("delete", "workload", "db"), "belay volume forget db")
		waits(h.Start("delete", "claim", "idle"), "belay volume forget")
		h.OK("delete", "workload", "inline", "--wait=false")
		for _, name := range []string{"db", "idle", "inline"} {
			h.OK("volume", "forget", name)
		}

		if left := h.Mounts(); len(left)+len(harness.Get[api.Volume](h, "volumes"))+len(harness.Get[api.Attachment](h, "attachments")) > 0 {
			t.Fatalf("something is left; the mounts are %v", left)
		}
		h.WantFile(filepath.Join(driver.VolumeDir(handle), "canary"), "kept")
		h.OK("volume", "create", "db")
	})
}

func TestVolumeOfALiveNodeIsNotForgotten(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.OK("volume", "create", "db")
	h.Run("volume", "forget", "db").Want(1, "is on this node", "belay volume destroy")
}

func TestClaimThatTheDriverHasNoRoomForCanBeDeletedAndMadeAgain(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		driver := h.Driver(testdriver.Config{})
		driver.Inject(testdriver.Fault{Method: testdriver.Create, Code: codes.ResourceExhausted, Message: "over quota"})
		waits(h.Feed(class(testdriver.DefaultName, api.Delete)+claim("db"), "apply", "-f", "-"), "over quota")
		h.OK("delete", "claim", "db")

		h.OK("volume", "create", "db")
		if volumes := harness.Get[api.Volume](h, "volumes"); len(volumes) != 1 {
			t.Fatalf("want only the new volume, got %+v", volumes)
		}
	})
}

func TestVolumeThatIsSmallerThanWasAskedForIsNotHandedOut(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	driver := h.Driver(testdriver.Config{Capacity: 1 << 20})
	manifest := db(testdriver.DefaultName, api.Delete)
	waits(h.Feed(manifest, "apply", "-f", "-"), "less than")
	if calls := driver.Calls(testdriver.Attach, testdriver.Publish); len(calls) > 0 {
		t.Fatalf("the volume was used: %v", calls)
	}
	h.Delete(manifest)
	if left := driver.Volumes(); len(left) > 0 {
		t.Fatalf("the driver still has %v", left)
	}
}
