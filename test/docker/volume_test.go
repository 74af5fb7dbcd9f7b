package docker

import (
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func (h *host) listed() (names []string) {
	for _, v := range h.ok("List", "").Volumes {
		names = append(names, v.Name)
	}
	return names
}

func TestVolumeIsTheClaimThatOtherCommandsSee(t *testing.T) {
	h := served(t)
	if a, err := h.post(t.Context(), "Plugin.Activate", ""); err != nil || !slices.Equal(a.Implements, []string{"VolumeDriver"}) {
		t.Fatal(a, err)
	}
	names := []string{strings.Repeat("0a", 32), "Shop_db.1-", "shop-db-1-", "shop_db.1-", strings.Repeat("x", 253)}
	for _, name := range names {
		h.Write(h.use(name, "a")+"/name", name)
	}
	for _, name := range names {
		if got := h.OK("run", "-v", name+":"+h.Dir+"/mnt", "--", "cat", h.Dir+"/mnt/name").Stdout; got != name {
			t.Errorf("claim %s has the data of %s", name, got)
		}
		h.ok("Unmount", name, "a")
	}
	h.awaitNothingLeft()
	h.OK("volume", "create", "zoo", "--size", "5Mi")
	h.OK("volume", "create", "apart", "-n", "other")
	if status := h.ok("Get", "zoo").Volume.Status; status["class"] != "dir" || status["size"] != "5Mi" {
		t.Error(status)
	}
	if got := h.listed(); !slices.Equal(got, append(names, "zoo")) {
		t.Error(got)
	}
	h.OK("delete", "claim", "zoo")
	h.call("Get", "zoo").wantErr(t, "no such volume")
	h.call("Path", "apart").wantErr(t, "no such volume")
	h.call("Mount", "zoo", "a").wantErr(t, "no claim")
}

func TestBadOptionsAreNamedAndChangeNothing(t *testing.T) {
	h := served(t)
	d := h.withDriver()
	h.call("Create", "db", "colour=red").wantErr(t, `"colour"`, "class and size")
	h.call("Create", "db", "class=dsik").wantErr(t, `"dsik"`, "csi, dir, disk")
	h.call("Create", "db", "class=").wantErr(t, `""`, "csi, dir, disk")
	h.call("Create", "db", "size=10GB").wantErr(t, `"10GB"`, "10Gi")
	h.call("Create", "db", "grow-at=80").wantErr(t, "option grow-at", "such as 80%")
	h.call("Create", "db", "size=0").wantErr(t, `"0"`, "above zero")
	for _, name := range []string{"", "..", "../db", "a/b", "_db", "a\x1b[2J", strings.Repeat("x", 254)} {
		for _, method := range []string{"Create", "Mount", "Unmount", "Remove", "Get", "Path"} {
			a := h.call(method, name)
			if a.wantErr(t, "volume name"); strings.Contains(a.Err, "\x1b") {
				t.Errorf("%q", a.Err)
			}
		}
	}
	d.Inject(testdriver.Fault{Method: testdriver.Create, Code: codes.OutOfRange, Message: "at least 4Gi"})
	h.call("Create", "db", "class=csi", "size=1Gi").wantErr(t, "at least 4Gi")
	if claims := harness.Get[api.Claim](h.Host, "claims"); len(claims)+len(h.listed()) > 0 {
		t.Fatal(claims)
	}
	d.Clear()
	h.ok("Create", "db", "class=csi", "size=4Gi")
	h.ok("Create", "db", "class=csi", "size=4096Mi")
	h.ok("Create", "db")
	h.call("Create", "db", "class=dir").wantErr(t, `class "csi", not "dir"`)
	h.call("Create", "db", "size=5Gi").wantErr(t, "cannot grow to 5Gi", "cannot grow a volume")
}

func TestBadRequestsAndSlowClientsAreCutOff(t *testing.T) {
	h := served(t)
	slow, err := net.Dial("unix", h.socket)
	h.Must(err)
	defer slow.Close()
	_, err = io.WriteString(slow, "POST /VolumeDriver.Create HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n{")
	h.Must(err)
	for _, bad := range []string{"{", `{"Name": 1}`, body("db", "class="+strings.Repeat("x", 70_000))} {
		a, err := h.post(t.Context(), "VolumeDriver.Create", bad)
		h.Must(err)
		a.wantErr(t, "JSON object of at most 65536 bytes")
	}
	if a, err := h.post(t.Context(), "VolumeDriver.Resize", "{}"); err != nil || a.status != http.StatusNotFound {
		t.Error(a, err)
	}
	if said, _ := io.ReadAll(slow); !strings.Contains(string(said), "cannot be read") {
		t.Errorf("%s", said)
	}
}

func TestRemoveKeepsDataForTheNextCreate(t *testing.T) {
	h := served(t)
	h.withDriver()
	h.Write(h.use("db", "a", "class=csi", "size=1Gi")+"/canary", "alive")
	h.ok("Unmount", "db", "a")
	h.ok("Remove", "db")
	h.ok("Remove", "db")
	h.call("Get", "db").wantErr(t, "no such volume")
	h.call("Create", "db", "class=dir").wantErr(t, `retained data has class "csi"`, "belay volume destroy db")
	h.call("Create", "db", "size=2Gi").wantErr(t, "cannot grow to 2Gi")
	h.WantFile(h.use("db", "b")+"/canary", "alive")
}

func TestRemoveRefusesAVolumeInUse(t *testing.T) {
	h := served(t)
	path := h.use("db", "a")
	h.call("Remove", "db").wantErr(t, "has not unmounted it")
	container := h.contain(path)
	h.ok("Unmount", "db", "a")
	h.call("Remove", "db").wantErr(t, "in use by sleep")
	h.wantKept("db")
	container.Kill()
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: backup}, spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: db}}]}}"
	h.Apply(pod)
	h.call("Remove", "db").wantErr(t, "workload backup")
	h.Delete(pod)
	h.ok("Get", "db")
	h.ok("Remove", "db")
	h.awaitNothingLeft()
}

func TestSocketIsPrivateAndNobodyElses(t *testing.T) {
	h := served(t)
	if info, err := os.Stat(h.socket); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatal(info, err)
	}
	other := newHost(t)
	other.Run("serve", "--docker", "--docker-socket", "belay.sock").Want(2, `"belay.sock"`, "absolute")
	other.Run("serve", "--docker-socket", other.socket).Want(2, "without --docker")
	if _, err := os.Stat(other.Root); err == nil {
		t.Error("a bad flag made the root")
	}
	other.Run("serve", "--docker", "--docker-socket", h.socket).Want(1, "another process serves it")
	file := other.Write("file", "mine")
	other.Run("serve", "--docker", "--docker-socket", file).Want(1, "not a socket")
	other.WantFile(file, "mine")
	h.ok("List", "")
}

func TestLostStoreHandsNoNameToALocalVolume(t *testing.T) {
	h := served(t)
	h.Write(h.use("db", "a")+"/canary", "alive")
	h.ok("Unmount", "db", "a")
	h.awaitNothingLeft()
	h.belay.Stop()
	h.Must(os.Remove(filepath.Join(h.Root, "store.db")))
	h.serve()
	if !slices.Contains(h.listed(), "db") || h.ok("Get", "db").Volume.Status["state"] != "unknown" {
		t.Fatal("db is not shown as unknown")
	}
	h.call("Mount", "db", "a").wantErr(t, "belay volume create")
	h.OK("volume", "create", "db")
	h.WantFile(h.ok("Mount", "db", "a").Mountpoint+"/canary", "alive")
}

func TestCatalogOfEachFormat(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.OK("volume", "create", "other")
	fixture, err := os.ReadFile("testdata/format1.json")
	h.Must(err)
	h.Write(h.Root+"/docker.json", string(fixture))
	h.serve()
	if got := h.listed(); !slices.Equal(got, []string{"db", "other", "shop_logs"}) {
		t.Error(got)
	}
	h.belay.Stop()
	const newer = `{"format": 2, "volumes": []}`
	h.Write(h.Root+"/docker.json", newer)
	h.Run("serve", "--docker", "--docker-socket", h.socket).Want(1, "format 2", "newer belay")
	h.WantFile(h.Root+"/docker.json", newer)
}

func TestDoctorFindsAShadowWithoutADaemon(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.OK("volume", "create", "db")
	h.Env = []string{"CONTAINERS_STORAGE_CONF=" + h.Write("storage.conf", "[storage]\ngraphroot = \""+h.Dir+"/podman\"\n")}
	h.Write("podman/volumes/other/_data/file", "")
	h.OK("doctor", h.Dir)
	h.Write("podman/volumes/db/_data/file", "")
	h.Run("doctor", h.Dir).Want(1, "warning volume-shadowed "+h.Dir+"/podman/volumes/db/_data", "podman volume rm db")
}

func TestOptionsGiveANewVolumeItsOwner(t *testing.T) {
	sandbox.NeedRoot(t)
	h := served(t)
	h.call("Create", "db", "o=size=1").wantErr(t, "only uid and gid")
	for name, options := range map[string][]string{"own": {"owner=70:71", "access=RWOP"}, "podman": {"o=uid=70,gid=71", "UID=70", "GID=71"}} {
		var stat syscall.Stat_t
		h.Must(syscall.Stat(h.use(name, "a", options...), &stat))
		if stat.Uid != 70 || stat.Gid != 71 {
			t.Errorf("with %q the owner is %d:%d", options, stat.Uid, stat.Gid)
		}
	}
}

func TestSocketGoesOnlyWithItsRoot(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	// The socket's default place is on a filesystem of this script's own.
	h.shell(`mount --make-rprivate /; mount -t proc proc /proc; mount -t tmpfs run /run; socket=/run/docker/plugins/belay.sock
		belay --root "$1" serve --docker & until [ -e $socket.root ]; do sleep 0.05; done; kill $!; wait
		cp -a "$1" "$1-copy"; belay rm -r "$1-copy"; test -S $socket
		belay rm --unmount --dry-run "$1"; test -S $socket
		belay rm --unmount "$1"; test ! -e $socket`, h.Root).Await("running")
}

func TestOptionsHaveAVolumeGrowByItself(t *testing.T) {
	h := served(t)
	h.ok("Create", "db", "grow-at=70%", "grow-limit=1Gi")
	if got := harness.Get[api.Claim](h.Host, "claim", "db")[0].Annotations; got["belay/grow-at"] != "70%" || got["belay/grow-limit"] != "1Gi" {
		t.Errorf("the claim has the annotations %v", got)
	}
}
