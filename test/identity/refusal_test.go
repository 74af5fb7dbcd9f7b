package identity

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

// The commands here have no timeout, so one that waited would never end.

func TestClaimThatWasNeverMadeIsRefusedAtOnceAndCanBeCorrected(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		h.Apply("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: test}, provisioner: disk, parameters: {fsType: xfs}}")
		const tooSmall = "too small for xfs"
		create := func(name, class string) harness.Result {
			return h.Run("volume", "create", name, "--class", class, "--size=100Mi", "--timeout=0")
		}
		create("a", "test").Want(1, tooSmall)
		create("a", "dir").Want(0)

		run := func(class string) harness.Result {
			return h.Run("run", "-v", "b:"+h.Dir+"/b", "--class", class, "--size=100Mi", "--timeout=0", "--", "true")
		}
		run("test").Want(1, tooSmall)
		run("dir").Want(0)

		manifest := claim("c") + pod("c", data("c"))
		h.Feed(manifest, "apply", "-f", "-", "--timeout=0").Wait().Want(1, tooSmall)
		h.Apply(strings.Replace(manifest, "storageClassName: test", "storageClassName: dir", 1))

		create("d", "test").Want(1, tooSmall)
		if said := h.OK("delete", "claim", "d").Stderr; strings.Contains(said, "is kept") {
			t.Errorf("a claim with no data: %s", said)
		}
		if volumes := harness.Get[api.Volume](h, "volumes"); len(volumes) != 3 {
			t.Errorf("want the volumes of a, b and c, got %+v", volumes)
		}
		create("a", "test").Want(1, "cannot change")
	})
}

func TestRefusalIsTriedAfreshByTheNextApply(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		driver := h.Driver(testdriver.Config{})
		manifest := db(testdriver.DefaultName, api.Delete)
		for _, method := range []testdriver.Method{testdriver.Create, testdriver.Stage, testdriver.Publish} {
			driver.Clear()
			driver.Inject(testdriver.Fault{Method: method, Code: codes.InvalidArgument, Message: "bad request"})
			h.Feed(manifest, "apply", "-f", "-", "--timeout=0").Wait().Want(1, string(method)+": InvalidArgument: bad request")
			driver.Clear()
			h.Apply(manifest)
			h.Delete(manifest)
		}
		if left := driver.Volumes(); len(left) > 0 {
			t.Errorf("the driver still has %v", left)
		}
	})
}
