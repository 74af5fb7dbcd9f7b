package docker

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

const (
	dockersAccept = "application/vnd.docker.plugins.v1.2+json"
	scratchClass  = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: scratch}, reclaimPolicy: Delete, provisioner: dir}"
	soleClaim     = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: sole}, spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Gi}}}}"
)

func TestRemoveDestroysOnlyWhatDockerMadeAndNames(t *testing.T) {
	h := served(t)
	h.accept = dockersAccept
	h.Apply(scratchClass)
	h.ok("Create", "own", "class=scratch")
	h.ok("Create", "theirs", "class=scratch")
	h.OK("delete", "claim", "theirs")
	h.OK("run", "-v", "theirs:mnt", "--class", "scratch", "--", "sh", "-c", "printf alive >mnt/canary")
	h.ok("Create", "theirs")
	h.belay.Stop()
	h.serve()
	h.call("Remove", "theirs").wantErr(t, "belay delete claim theirs")
	h.OK("run", "-v", "theirs:mnt:ro", "--", "cat", "mnt/canary").Want(0, "alive")

	h.accept = ""
	h.call("Remove", "own").wantErr(t, "prune", "belay delete claim own")
	h.accept = dockersAccept
	h.ok("Remove", "own")
	if volumes := harness.Get[api.Volume](h.Host, "volumes"); len(volumes) != 1 || volumes[0].Status.Claim.Name != "theirs" {
		t.Error(volumes)
	}
}

func TestMountWithNoContainerLastsUntilItsUnmount(t *testing.T) {
	h := served(t)
	path := h.use("db", "on the host")
	h.use("lost", "nobody")
	h.belay.Kill()
	h.serve()
	// Neither another caller's container nor a backup is this caller's.
	container := h.contain(h.ok("Mount", "db", "other").Mountpoint)
	backup := h.Start("run", "-v", "db:mnt:ro", "--", "sh", "-c", "echo running; exec sleep 600")
	backup.Await("running")
	h.outlastAudits()
	container.Kill()
	backup.Signal(syscall.SIGTERM)
	backup.Wait()
	h.ok("Unmount", "db", "other")
	h.outlastAudits()
	h.wantKept("db")
	h.Write(path+"/late", "")
	h.ok("Unmount", "db", "on the host")

	workload := h.workloadOf("lost").Name
	h.call("Remove", "lost").wantErr(t, "belay delete workload "+workload)
	h.OK("delete", "workload", workload)
	h.awaitNothingLeft()
}

func TestReadWriteOncePodHasOneContainer(t *testing.T) {
	h := served(t)
	h.Apply(soleClaim)
	path := h.ok("Mount", "sole", "a").Mountpoint
	h.call("Mount", "sole", "b").wantErr(t, "ReadWriteOncePod")
	first := h.contain(path)
	h.awaitSeen("sole")
	h.belay.Kill()
	h.serve()
	h.call("Mount", "sole", "b").wantErr(t, "ReadWriteOncePod")
	h.ok("Mount", "sole", "a") // as for docker cp
	h.ok("Unmount", "sole", "a")
	first.Kill() // and its Unmount is lost
	h.contain(h.ok("Mount", "sole", "b").Mountpoint)
	h.call("Mount", "sole", "a").wantErr(t, "ReadWriteOncePod")
}

func TestCallWithNoBodyGetsNoAnswer(t *testing.T) {
	h := served(t)
	for _, method := range []string{"Get", "Create", "Mount", "Unmount", "Path", "Remove"} {
		if a, err := h.post(t.Context(), "VolumeDriver."+method, ""); !errors.Is(err, io.EOF) {
			t.Errorf("%s: %+v, %v", method, a, err)
		}
	}
	if a, err := h.post(t.Context(), "VolumeDriver.List", ""); err != nil || a.status != http.StatusOK {
		t.Error(a, err)
	}
}

func TestCallsInFlightAreAnsweredBeforeAnExit(t *testing.T) {
	h := served(t)
	d := h.withDriver()
	h.ok("Create", "db", "class=csi")
	d.Inject(testdriver.Fault{Method: testdriver.Stage, Stall: true, Times: 1})
	mounted := make(chan answer, 1)
	go func() {
		a, _ := h.post(t.Context(), "VolumeDriver.Mount", body("db", "a"))
		mounted <- a
	}()
	d.WaitStalled(1)
	late, err := net.Dial("unix", h.socket)
	h.Must(err)
	defer late.Close()

	h.belay.Signal(syscall.SIGTERM)
	sandbox.Eventually(t, func() error {
		conn, err := net.Dial("unix", h.socket)
		if err != nil {
			return nil
		}
		conn.Close()
		return errors.New("it still takes calls")
	})
	get := body("db")
	_, err = io.WriteString(late, "POST /VolumeDriver.Get HTTP/1.1\r\nHost: a\r\nContent-Length: "+strconv.Itoa(len(get))+"\r\n\r\n"+get)
	h.Must(err)
	if said, _ := io.ReadAll(late); !strings.Contains(string(said), `"state":"bound"`) {
		t.Errorf("a caller that had connected was told %q", said)
	}
	d.Release()
	a := <-mounted
	if a.Mountpoint == "" {
		t.Fatalf("%+v", a)
	}
	h.belay.Wait().Want(0)
	h.Write(a.Mountpoint+"/file", "")
}
