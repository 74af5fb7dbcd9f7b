//go:build system

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

// onSmallDisk is BothWays with the root on a filesystem of 64 MiB. The story is
// given a function that waits for words in serve's log, if there is one.
func onSmallDisk(t *testing.T, story func(t *testing.T, h *host, logged func(...string))) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "debugfs")
	t.Parallel()
	for _, way := range []string{"alone", "served"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			h.Must(os.Mkdir(h.Root, 0o700))
			h.Must(unix.Mount("small", h.Root, "tmpfs", 0, "size=64m,mode=700"))
			logged := func(...string) {}
			if way == "served" {
				serve := h.Serve()
				logged = func(words ...string) { serve.Await(words...) }
			}
			story(t, h, logged)
		})
	}
}

func TestDiskThatDoesNotFitIsRefusedAtOnce(t *testing.T) {
	onSmallDisk(t, func(t *testing.T, h *host, _ func(...string)) {
		run := func(size string) harness.Result {
			return h.Run("run", "-v", "db:"+h.Dir+"/db", "--class=disk", "--size="+size, "--timeout=0", "--", "true")
		}
		run("1Gi").Want(1, "1Gi does not fit in the pool "+h.Root, "which has room for")
		equal(t, "images", images(h), nil)
		h.OK("delete", "claim", "db")
		run("16Mi").Want(0)
		equal(t, "thin", harness.Get[api.Claim](h, "claim", "db")[0].Status.Thin, false)
		h.WantNothingLeft()
	})
}

func TestRunFailsWhenAFullPoolLosesItsWrites(t *testing.T) {
	onSmallDisk(t, func(t *testing.T, h *host, logged func(...string)) {
		h.Apply(object("storage.k8s.io/v1", "StorageClass", "thin", `provisioner: disk, parameters: {preallocate: "false"}`))
		run := func(script string) harness.Result {
			return h.Run("run", "-v", "db:"+h.Dir+"/db", "--class=thin", "--size=256Mi", "--", "sh", "-c", script)
		}
		run("echo kept > db/early").Want(0)
		h.OK("get", "claims").Want(0, "thin: ")
		filler := h.Write(h.Root+"/filler", strings.Repeat("x", 40<<20))
		full := "the pool " + h.Root + "/volumes/disk was full"
		run("yes | head -c 40M > db/big; true").Want(1, "claim db: ", full)
		logged(full)
		h.WantNothingLeft()
		h.OK("get", "claims").Want(0, full)
		h.OK("get", "volumes").Want(0, full)
		h.Run("doctor", h.Root).Want(1, "writes-lost", full)

		h.Must(os.Remove(filler))
		run("grep kept db/early").Want(0)
		h.Run("volume", "check", "db").Want(1, full, "--repair")
		h.OK("volume", "check", "db", "--repair")
		h.OK("volume", "check", "db").Want(0, "sound")
		if text := h.OK("get", "claims"); strings.Contains(text.Stdout+text.Stderr, full) {
			t.Fatal("the loss is still reported:", text)
		}
	})
}

func TestWorkloadWaitsForTheRepairOfItsDisk(t *testing.T) {
	onSmallDisk(t, func(t *testing.T, h *host, _ func(...string)) {
		manifest := claim("db", "storageClassName: disk, resources: {requests: {storage: 8Mi}}") + user("db", "db")
		h.Apply(manifest)
		plant(h, h.Path("db", "v"))
		plant(h, h.Path("db", "v")+"/dir")
		h.Run("volume", "check", "db").Want(1, "in use")
		h.OK("delete", "pod", "db")
		h.Must(exec.Command("debugfs", "-w", "-R", "unlink dir", images(h)[0]).Run())
		h.Must(exec.Command("debugfs", "-w", "-R", "ssv state 3", images(h)[0]).Run())

		volume := harness.Get[api.Claim](h, "claim", "db")[0].Status.Volume
		apply := applying(h, manifest, "belay volume check "+volume+" --repair")
		h.Run("volume", "check", "db").Want(1, "damaged")
		h.OK("volume", "check", volume, "--repair").Want(0, "repaired", ".before-repair-")
		apply.Wait().Want(0)
		wantCanary(t, h.Path("db", "v"))
		h.Delete(manifest)
		h.WantNothingLeft()

		h.OK("volume", "create", "plain")
		h.Run("volume", "check", "plain").Want(1, "not a disk volume")
		h.Run("volume", "check", "typo").Want(1, "no volume is named typo")
	})
}

func TestVolumeWhoseDataIsDisplacedIsNotReadyAndStaysMounted(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	type way struct {
		class, advice string
		displace      func(path string) error
	}
	move := func(path string) error { return os.Rename(path, path+".old") }
	eachWay(t, map[string]way{
		"image removed":   {"disk", "cp -a ", os.Remove},
		"directory moved": {"dir", "move it back", move},
	}, func(t *testing.T, h *host, w way) {
		h.Apply(claim("db", "storageClassName: "+w.class+", resources: {requests: {storage: 8Mi}}") + user("db", "db"))
		path := h.Path("db", "v")
		plant(h, path)
		data := fmt.Sprintf("%s/volumes/%s/%s", h.Root, w.class, harness.Get[api.Volume](h, "volumes")[0].Spec.CSI.Handle)
		if w.class == api.ClassDisk {
			data += ".img"
		}
		h.Must(w.displace(data))
		h.Run("path", "db", "v").Want(1, w.advice)
		equal(t, "state", h.Workload("db").Status.State, api.StateWaiting)
		h.OK("volume", "create", "other") // a command that could set the volume up again
		wantCanary(t, path)
		h.OK("delete", "pod", "db")
		h.WantNothingLeft()
	})
}
