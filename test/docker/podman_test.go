//go:build system

package docker

import (
	"fmt"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func newPodman(t *testing.T) *engine {
	p := newEngine(t, "podman")
	p.command = []string{"podman", "--runtime", "runc"}
	p.Env = []string{
		"CONTAINERS_CONF=" + p.Write("containers.conf", fmt.Sprintf(`[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "%s/libpod"
[engine.volume_plugins]
belay = %q
`, p.Dir, p.socket)),
		"CONTAINERS_STORAGE_CONF=" + p.Write("storage.conf", fmt.Sprintf(`[storage]
driver = "vfs"
graphroot = "%s/podman"
runroot = "%[1]s/podman-run"
`, p.Dir)),
	}
	p.serve()
	t.Cleanup(func() { p.try("rm -af -t 0") })
	p.importImage()
	return p
}

func TestPodmanSharesPrunesAndShadows(t *testing.T) {
	p := newPodman(t)
	p.try("volume create --driver belay -o class=dsik db").Want(125, `"dsik"`, "dir, disk")
	p.do("volume create --driver belay -o class=disk -o size=64Mi db")
	// Only the first Mount and the last Unmount are sent.
	p.do("run -d --name first -v db:/data " + image + " sleep 600")
	p.do("run -d --name second -v db:/data " + image + " sleep 600")
	p.do("rm -f -t 0 first")
	p.outlastAudits()
	p.wantKept("db")
	p.do("cp " + p.Write("canary", "alive") + " second:/data/")
	p.do("rm -f -t 0 second")
	p.awaitNothingLeft()

	p.do("volume prune -f")
	if volume := harness.Get[api.Claim](p.Host, "claims"); len(volume) != 1 || volume[0].Name != "decoy" {
		t.Fatal(volume)
	}
	p.do("volume create --driver belay db")
	p.try("run --rm -v db:/data "+image+" cat /data/canary").Want(0, "alive")

	// Podman asks no plugin about a name that it does not know.
	p.OK("volume", "create", "notes")
	p.do("run --rm -v notes:/data " + image + " true")
	p.Run("doctor", p.Root).Want(1, "error volume-shadowed "+p.Dir+"/podman/volumes/notes/_data")
	p.OK("delete", "claim", "notes")
	p.Run("doctor", p.Root).Want(1, "error volume-shadowed", "retained data of claim notes")
	p.OK("volume", "create", "notes")
	p.do("volume rm notes")
	p.do("volume create --driver belay -o class=disk notes")
	p.OK("get", "claim", "notes").Want(0, "dir")
	p.OK("doctor", p.Root)
}

func TestPodmanStartsNothingOnAPathThatItRemembers(t *testing.T) {
	p := newPodman(t)
	p.do("volume create --driver belay db")
	p.do("run -d --name app -v db:/data "+image+" sh -c", "echo ran >>/data/log; exec sleep 600")
	path := p.ok("Path", "db").Mountpoint
	p.awaitSeen("db")
	p.belay.Kill()
	p.try("stop -t 0 app")
	p.serve()
	p.awaitNothingLeft()
	p.try("start app").Want(125, "not a directory")
	wantNoWrites(t, path)
	p.do("volume unmount db")
	p.do("start app")
	p.wantKept("db")
	p.try("exec app cat /data/log").Want(0, "ran")
}

func TestPodmanRetryOfASlowMountSucceeds(t *testing.T) {
	p := newPodman(t)
	d := p.withDriver()
	p.do("volume create --driver belay -o class=csi db")
	d.Inject(testdriver.Fault{Method: testdriver.Attach, Stall: true})
	if r := p.try("run --rm -v db:/data " + image + " true"); r.Code == 0 {
		t.Fatal("it started without its volume:", r)
	}
	d.Release()
	p.do("run --rm -v db:/data " + image + " true")
	if attaches := d.Calls(testdriver.Attach); len(attaches) != 1 {
		t.Error(attaches)
	}
	p.awaitNothingLeft()

	// An error must not pass for a path.
	p.OK("delete", "claim", "db")
	p.try("run --rm -v db:/data "+image+" true").Want(126, "no claim")
}

func TestPodmanPruneDestroysNoData(t *testing.T) {
	p := newPodman(t)
	p.Apply(scratchClass)
	p.OK("volume", "create", "theirs", "--class", "scratch")
	names := []string{"theirs", "own"}
	for _, name := range names {
		p.do("volume create --driver belay -o class=scratch " + name)
		p.OK("run", "-v", name+":mnt", "--", "sh", "-c", "printf alive >mnt/canary")
	}
	if r := p.try("volume prune -f"); !strings.Contains(r.Stdout+r.Stderr, "belay delete claim own") {
		t.Error(r)
	}
	for _, name := range names {
		p.OK("run", "-v", name+":mnt:ro", "--", "cat", "mnt/canary").Want(0, "alive")
	}
}
