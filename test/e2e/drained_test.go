package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func scratchPod(h *host, emptyDir string) string {
	return pod("web", "volumes: [{name: v, emptyDir: "+emptyDir+"}], containers: [{name: c, volumeMounts: [{name: v, mountPath: "+h.Dir+"/mnt}]}]")
}

// onSharedMount returns a host whose root need not be bound onto itself, as under systemd.
func onSharedMount(t *testing.T) *host {
	h := harness.New(t)
	h.Must(unix.Mount(h.Dir, h.Dir, "", unix.MS_BIND, ""))
	h.Must(unix.Mount("", h.Dir, "", unix.MS_SHARED, ""))
	h.Root = filepath.Join(h.Dir, "tree", "root")
	h.Must(os.Mkdir(filepath.Dir(h.Root), 0o700))
	return h
}

// These are not parallel, since other tests' namespaces would have copies of the root's mounts.
func TestDrainedRootWithAKeptEmptyDirIsRemovedOnceItIsIdle(t *testing.T) {
	for name, emptyDir := range map[string]string{"memory": "{medium: Memory}", "disk": "{}"} {
		t.Run(name, func(t *testing.T) {
			h := onSharedMount(t)
			wantKept := func(why string, command ...string) {
				t.Helper()
				h.Run(command...).Want(1, why)
				h.OK("get", "workload", "web")
			}
			h.Apply(scratchPod(h, emptyDir))
			path := h.Path("web", "v")
			plant(h, path)
			h.OK("node", "drain")
			h.OK("node", "resume")
			wantKept("drain it first", "rm", "--unmount", h.Root)

			writer := runSleeper(h, "--pod", "web")
			h.OK("node", "drain")
			wantKept("sleep", "rm", "--unmount", h.Root)
			writer.Signal(unix.SIGTERM)
			writer.Wait()
			wantKept("--unmount", "rm", "-rf", filepath.Dir(h.Root))
			wantKept("name it", "rm", "--unmount", filepath.Dir(h.Root))
			if name == "memory" {
				wantKept("--unmount", "rm", "-rf", h.Root)
				reader := h.Launch(exec.Command("sh", "-ec", `cd "$0"; echo running; exec sleep 600`, path))
				reader.Await("running")
				wantKept("sleep", "rm", "--unmount", h.Root)
				reader.Kill()
				wantCanary(t, path)
			}

			h.OK("rm", "--unmount", h.Root)
			if _, err := os.Lstat(h.Root); !os.IsNotExist(err) {
				t.Fatal("the root is still there:", err)
			}
		})
	}
}

func TestRootIsNotDrainedUnderARunningCommand(t *testing.T) {
	h := onSharedMount(t)
	writer := runSleeper(h, "-v", "db:"+h.Dir+"/mnt")
	draining := h.Start("node", "drain")
	draining.Await("sleep (pid ")
	draining.Kill()
	h.Run("rm", "--unmount", h.Root).Want(1, "drain it first")
	h.OK("get", "claim", "db")
	writer.Signal(unix.SIGTERM)
	writer.Wait()
	h.OK("node", "drain")
	h.WantNothingLeft()
}
