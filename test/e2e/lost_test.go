//go:build system

package e2e

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

// thinPod applies the workload db, on a thin volume whose pool has less than 40 MiB of room.
func thinPod(h *host) (manifest, full string) {
	manifest = claim("db", "storageClassName: thin, resources: {requests: {storage: 256Mi}}") + mounter("db", h.Dir+"/db")
	h.Apply(object("storage.k8s.io/v1", "StorageClass", "thin", `provisioner: disk, parameters: {preallocate: "false"}`) + manifest)
	h.Write(h.Root+"/filler", strings.Repeat("x", 40<<20))
	return manifest, "the pool " + h.Root + "/volumes/disk was full"
}

func TestRunOfAPodFailsWhenAFullPoolLosesItsWrites(t *testing.T) {
	onSmallDisk(t, func(_ *testing.T, h *host, _ func(...string)) {
		_, full := thinPod(h)
		h.OK("run", "--pod", "db", "--", "sh", "-c", "echo kept > db/early")
		h.Run("run", "--pod", "db", "--", "sh", "-c", "yes | head -c 40M > db/big; true").Want(1, "claim db: ", full)
		h.OK("get", "claims").Want(0, full)
		h.OK("delete", "pod", "db").Want(0, "claim db: ", full)
		h.WantNothingLeft()
	})
}

func TestDeletingAWorkloadWithItsClaimTellsOfLostWrites(t *testing.T) {
	onSmallDisk(t, func(_ *testing.T, h *host, _ func(...string)) {
		manifest, full := thinPod(h)
		_ = os.WriteFile(h.Path("db", "v")+"/big", make([]byte, 40<<20), 0o600) // it may be told of the loss, or not
		h.Delete(manifest).Want(0, "claim db: ", full)
	})
}

func TestAuditFindsLostWritesOfAVolumeInUse(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	t.Parallel()
	h := harness.New(t)
	h.Must(os.Mkdir(h.Root, 0o700))
	h.Must(unix.Mount("small", h.Root, "tmpfs", 0, "size=64m,mode=700"))
	serve := h.Serve("--audit", "1s")
	_, full := thinPod(h)
	for _, name := range []string{"/big", "/next"} { // the filesystem stops at the commit after the loss
		if file, err := os.Create(h.Path("db", "v") + name); err == nil {
			_, _ = file.Write(make([]byte, 40<<20))
			_ = errors.Join(file.Sync(), file.Close())
		}
	}
	serve.Await(full)
	equal(t, "lost writes", harness.Get[api.Claim](h, "claim", "db")[0].Status.LostWrites.IsZero(), false)
	sandbox.Eventually(t, func() error {
		if status := h.OK("get", "workloads"); !strings.Contains(status.Stdout, "the pool "+h.Root) {
			return errors.New(status.String())
		}
		return nil
	})
	h.OK("delete", "pod", "db")
}
