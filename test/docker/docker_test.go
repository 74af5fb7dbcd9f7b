//go:build system

package docker

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/api"
	plugin "github.com/belay-storage/belay/internal/front/docker"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

type docker struct {
	*engine
	daemon *harness.Process
}

func (d *docker) startDaemon(flags ...string) {
	d.t.Helper()
	d.daemon = d.start(append([]string{
		"dockerd", "--iptables=false", "--ip-forward=false", "--ip-masq=false", "--bridge=none", "--log-level=warn", "--cgroup-parent", d.cgroup,
		"--exec-opt", "native.cgroupdriver=cgroupfs", "--data-root", d.Dir + "/docker", "--host", "unix://" + d.Dir + "/docker.sock",
	}, flags...)...)
	sandbox.Eventually(d.t, func() error {
		if d.daemon.Exited() {
			d.t.Fatal(d.daemon.Result())
		}
		if r := d.try("version"); r.Code != 0 {
			return errors.New(r.String())
		}
		return nil
	})
}

// killDaemon also waits for its containerd, which a new one would take for its own.
func (d *docker) killDaemon() {
	d.t.Helper()
	pid, err := os.ReadFile("/run/docker/containerd/containerd.pid")
	d.Must(err)
	d.daemon.Kill()
	sandbox.Eventually(d.t, func() error {
		if _, err := os.Stat("/proc/" + string(pid)); err == nil {
			return errors.New("containerd outlives dockerd")
		}
		return nil
	})
}

// The stories share one dockerd, since it looks for plugins in one fixed place.
func TestDocker(t *testing.T) {
	d := &docker{engine: newEngine(t, "dockerd", "docker", "docker-compose")}
	d.socket, d.command = plugin.DefaultSocket, []string{program("docker")}
	d.Env = []string{"DOCKER_HOST=unix://" + d.Dir + "/docker.sock", "DOCKER_CONFIG=" + d.Dir + "/client"}
	d.startDaemon("--live-restore")
	t.Cleanup(func() {
		if ids := d.try("ps -aq").Stdout; ids != "" {
			d.try("rm -f " + ids)
		}
		d.daemon.Signal(syscall.SIGTERM)
		d.daemon.Wait()
	})
	d.importImage()
	for _, story := range []func(){d.shadow, d.naming, d.lifetime, d.compose, d.copying, d.reclaim, d.exclusive, d.lostCall, d.kills, d.belayInside} {
		story()
	}
}

func (d *docker) shadow() {
	d.OK("volume", "create", "early")
	d.do("run --rm -v early:/data " + image + " true")
	d.belay = d.Serve("--docker", "--audit", "1s")
	d.belay.Await("serving Docker")
	d.Run("doctor", d.Root).Want(1, "error volume-shadowed "+d.Dir+"/docker/volumes/early/_data", "docker volume rm early")
	d.do("volume rm early")
	d.do("volume create --driver belay early")
	d.OK("doctor", d.Root)
}

func (d *docker) lifetime() {
	d.try("volume create -d belay -o class=dsik db").Want(1, `"dsik"`, "dir, disk")
	d.try("volume create -d belay -o sise=1Gi db").Want(1, `"sise"`, "class and size")
	d.do("volume create -d belay -o class=disk -o size=64Mi db")
	d.do("volume create -d belay -o class=dir db") // Docker does not pass this on
	d.try("volume inspect db").Want(0, `"class": "disk"`, `"size": "64Mi"`)
	d.try("run --rm -v db:/data "+image+" sh -c", "printf alive >/data/canary; df /data").Want(0, "/dev/loop")
	d.awaitNothingLeft()
	d.OK("run", "-v", "db:"+d.Dir+"/mnt", "--", "cat", d.Dir+"/mnt/canary").Want(0, "alive")
	d.try("run --rm -v db:/data:ro "+image+" sh -c", ">/data/canary").Want(1, "Read-only")
	d.do("volume prune -f")
	d.do("volume rm db")
	d.Run("get", "claim", "db").Want(1)
	d.do("volume create -d belay -o size=128Mi db")
	d.try("run --rm -v db:/data "+image+" cat /data/canary").Want(0, "alive")
	d.do("volume create -d belay -o size=256Mi db") // Docker does not pass this on either
	d.try("volume inspect db").Want(0, `"size": "128Mi"`)

	// A claim needs no `docker volume create`, and Docker seeds an empty one.
	d.OK("volume", "create", "notes")
	d.do("run --rm -v notes:/seeded " + image + " true")
	d.OK("run", "-v", "notes:"+d.Dir+"/mnt", "--", "cat", d.Dir+"/mnt/file").Want(0, "from the image")

	d.try("run --rm --volume-driver belay -v /data "+image+" cat /proc/self/mountinfo").Want(0, "/volumes/dir/pvc-")
	sandbox.Eventually(d.t, func() error {
		if claims := harness.Get[api.Claim](d.Host, "claims"); len(claims) != 3 {
			return fmt.Errorf("an anonymous volume's claim outlives its container: %v", claims)
		}
		return d.Leftovers()
	})
}

// compose runs the file that the manual shows.
func (d *docker) compose() {
	manual, err := os.ReadFile(filepath.Join(harness.Module(), "docs/docker.md"))
	d.Must(err)
	_, file, _ := strings.Cut(string(manual), "```yaml\n")
	file, _, _ = strings.Cut(file, "```")
	d.Write("shop/docker-compose.yml", strings.NewReplacer(
		"image: busybox", "image: "+image+"\n    network_mode: none", "10Gi", "64Mi", "date", "echo ran").Replace(file))
	for range 2 {
		d.start("docker-compose", "-f", "shop/docker-compose.yml", "up", "--exit-code-from", "app").Wait().Want(0)
		d.OK("get", "claim", "shop_db").Want(0, "disk")
		d.start("docker-compose", "-f", "shop/docker-compose.yml", "down", "--volumes").Wait().Want(0)
		d.Run("get", "claim", "shop_db").Want(1)
	}
	d.OK("run", "-v", "shop_db:"+d.Dir+"/mnt", "--", "cat", d.Dir+"/mnt/log").Want(0, "ran\nran\n")
	d.awaitNothingLeft()
}

func (d *docker) copying() {
	d.do("run -d --name app -v db:/data " + image + " sleep 600")
	d.do("cp " + d.Write("running", "one") + " app:/data/")
	d.wantKept("db")
	d.try("exec app cat /data/running").Want(0, "one")
	d.do("kill app")
	d.awaitNothingLeft()
	d.do("cp " + d.Write("stopped", "two") + " app:/data/")
	d.do("cp app:/data copied")
	d.WantFile(d.Dir+"/copied/stopped", "two")
	d.WantFile(d.Dir+"/copied/canary", "alive")
	d.awaitNothingLeft()
}

func (d *docker) reclaim() {
	d.Apply(scratchClass)
	d.OK("volume", "create", "theirs", "--class", "scratch")
	d.do("volume create -d belay -o class=scratch own")
	d.do("run --rm -v theirs:/data "+image+" sh -c", "printf alive >/data/canary")
	d.do("volume prune -f")
	d.OK("get", "claim", "own")
	d.do("volume rm own")
	d.Run("get", "claim", "own").Want(1)
	d.try("volume rm theirs").Want(1, "belay delete claim theirs")
	d.try("volume rm -f theirs").Want(1)
	d.try("run --rm -v theirs:/data "+image+" cat /data/canary").Want(0, "alive")
	d.awaitNothingLeft()
}

func (d *docker) exclusive() {
	d.Apply(soleClaim)
	d.do("run -d --name first -v sole:/data " + image + " sleep 600")
	d.try("run --rm -v sole:/data "+image+" true").Want(125, "ReadWriteOncePod")
	d.do("cp " + d.Write("note", "copied") + " first:/data/")
	d.do("restart -t 0 first")
	d.do("rm -f first")
	d.try("run --rm -v sole:/data "+image+" cat /data/note").Want(0, "copied")
	d.awaitNothingLeft()
}

// lostCall kills belay with a Get unanswered, which Docker then repeats without its body.
func (d *docker) lostCall() {
	d.do("volume create -d belay --label owner=shop labelled")
	d.belay.Kill()
	d.Must(os.Remove(d.socket))
	dying, err := net.Listen("unix", d.socket)
	d.Must(err)
	dying.(*net.UnixListener).SetUnlinkOnClose(false)
	asking := d.start(program("docker"), "volume", "inspect", "labelled")
	call, err := dying.Accept()
	d.Must(err)
	request, err := http.ReadRequest(bufio.NewReader(call))
	d.Must(err)
	_, err = io.ReadAll(request.Body)
	d.Must(errors.Join(err, dying.Close(), call.Close()))
	d.serve()
	asking.Wait().Want(1, "error while checking if volume")
	d.try("volume inspect labelled").Want(0, `"owner": "shop"`)
}

func (d *docker) kills() {
	d.do("start app")
	d.do("run -d --name doomed -v notes:/data " + image + " sleep 600")
	doomed, err := strconv.Atoi(d.do("inspect -f {{.State.Pid}} doomed"))
	d.Must(err)
	d.killDaemon()
	d.belay.Kill()
	d.Must(syscall.Kill(doomed, syscall.SIGKILL))
	d.serve()
	d.awaitReleased("notes") // no dockerd is there to send an Unmount
	d.wantKept("db")

	d.startDaemon("--live-restore")
	d.do("exec app sh -c", "printf restored >/data/canary")
	d.wantKept("db")

	// Without live-restore dockerd kills the container, which then repeats its ID.
	d.killDaemon()
	d.startDaemon()
	d.do("start app")
	d.try("exec app cat /data/canary").Want(0, "restored")

	// This dockerd has activated the plugin, and does not do so again.
	d.belay.Kill()
	starting := d.start(program("docker"), "run", "--rm", "--network", "none", "-v", "db:/data", image, "cat", "/data/canary")
	d.daemon.Await("Unable to connect to plugin")
	d.serve()
	starting.Wait().Want(0, "restored")
	d.do("rm -f app doomed")
	d.awaitNothingLeft()
}

// belayInside runs belay in a container, as docs/container.md does but for --privileged.
func (d *docker) belayInside() {
	d.belay.Stop()
	disk := filepath.Dir(d.Write("disks/ssd/beneath", ""))
	d.do("run -d --name belay --cap-add sys_admin --cap-add sys_ptrace --cap-add sys_chroot --security-opt apparmor=unconfined --pid=host --uts=host",
		"--device-cgroup-rule", "b 7:* rwm", "--device-cgroup-rule", "c 10:237 rwm", "-v", "/dev:/dev",
		"-v", d.Root+":"+d.Root+":rshared", "-v", d.Dir+"/disks:"+d.Dir+"/disks:rslave", "-v", "/run/docker/plugins:/run/docker/plugins",
		"-v", harness.Binary()+":/belay:ro", image, "/belay", "serve", "--docker", "--audit", "1s", "--root", d.Root)
	sandbox.Eventually(d.t, func() error {
		if log := d.try("logs belay").Stderr; !strings.Contains(log, "serving Docker") || strings.Contains(log, "WARN") {
			return errors.New(log)
		}
		return nil
	})
	d.Must(syscall.Mount("ssd", disk, "tmpfs", 0, ""))
	d.Write(disk+"/file", "on a later disk")
	d.claimPath("ssd", disk)
	d.do("run -d --name app -v notes:/data -v db:/db -v ssd:/ssd " + image + " sleep 600")
	d.try("exec app cat /db/canary /ssd/file").Want(0, "restored", "on a later disk")
	d.WantFile(d.Path(d.workloadOf("notes").Name, "data")+"/file", "from the image")
	d.do("cp app:/data/file file")
	d.wantKept("notes")
	d.do("rm -f app")
	d.awaitNothingLeft()
}
