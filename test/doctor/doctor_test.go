package doctor

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/tools/doctor"
	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestHealthyHostWithContainersAndServicesHasNoFinding(t *testing.T) {
	h := newSharedHost(t)
	h.mkdir("mnt/ssd/empty/dirs")
	h.Write("mnt/ssd/NOT_MOUNTED", "")
	h.disk("mnt/ssd")
	h.inFstab("mnt/ssd", "defaults")
	h.inFstab("mnt/usb", "noauto")
	h.inUnit("mnt/backup", false)
	h.Write("var/lib/kubelet/state", "a directory bound onto itself hides nothing")
	h.bind("var/lib/kubelet", "var/lib/kubelet", 0)
	h.disk("var/lib/kubelet/plugin")
	h.bind("mnt/ssd/pg", "var/lib/pg", 0)
	h.Write("secret/key", "masked on purpose")
	h.Must(unix.Mount("mask", h.at("secret"), "tmpfs", unix.MS_RDONLY, ""))
	service := h.container(unix.MS_SLAVE, func() { h.disk("home") })
	h.container(unix.MS_PRIVATE, func() { h.bind("mnt/ssd", "data", unix.MS_REC) })
	h.disk("mnt/later")
	h.Serve()
	h.Apply(h.pod("db", hostPath("mnt/ssd"), ""))

	before := h.table()
	h.wantFindings(h.findings())
	h.wantFindings(h.findings("--pid", service))
	h.OK("doctor", "mnt").Want(0, "no problems found")
	if !slices.Equal(before, h.table()) {
		t.Error("the doctor changed the mount table")
	}
}

func TestDiskMountedAfterAPrivateBindIsNotVisible(t *testing.T) {
	h := newSharedHost(t)
	h.mkdir("mnt/ssd/pg")
	above := h.container(unix.MS_PRIVATE, func() { h.bind("mnt", "data", unix.MS_REC); h.disk("mnt") })
	beneath := h.container(unix.MS_PRIVATE, func() { h.bind("mnt/ssd/pg", "data", 0); h.disk("mnt") })
	follower := h.container(unix.MS_SLAVE, func() { h.bind("mnt", "data", unix.MS_REC) })
	h.wantFindings(h.findings("--pid", above, "data"), "propagation-private data: is private")
	h.disk("mnt/ssd")

	for _, pid := range []string{above, beneath} {
		h.wantFindings(h.findings("--pid", pid), "mount-not-visible mnt/ssd: sleep (pid "+pid+")", "propagation-private data: rslave")
	}
	h.wantFindings(h.findings("--pid", follower))
	h.wantCanary("/proc/" + follower + "/root" + h.at("data/ssd"))
}

func TestHopOnTheHostIsNamed(t *testing.T) {
	h := newHost(t)
	pid := h.container(unix.MS_SLAVE, func() {})
	h.disk("ssd")
	h.wantFindings(h.findings("--pid", pid, "ssd"), "mount-not-visible ssd: is not shared", "propagation-private .: mount --make-rshared "+h.Dir)
}

func TestConfiguredMountsThatAreMissingAreFound(t *testing.T) {
	h := newHost(t)
	h.Must(os.Symlink("real", h.at("link")))
	h.inFstab("big disk", "nofail")
	h.inFstab("link", "defaults")
	unit := h.inUnit("unit", true)
	h.wantFindings(h.findings(h.Dir), "expected-mount-missing big disk: mount '"+h.at("big disk")+"'",
		"expected-mount-missing real: /dev/md0", "expected-mount-missing unit: systemctl start "+unit)
	h.wantFindings(h.findings("unit/not/yet"), "expected-mount-missing unit")
	for _, name := range []string{"big disk", "real", "unit"} {
		h.disk(name)
	}
	h.wantFindings(h.findings(h.Dir))
}

func TestFilesBeneathAMountAreCountedAndLeftAlone(t *testing.T) {
	h := newSharedHost(t)
	h.Write("ssd/base/1", strings.Repeat("x", 2048))
	h.Write("ssd/wal", strings.Repeat("x", 1024))
	h.Must(os.Symlink("/usr", h.at("ssd/link")))
	h.disk("ssd")
	before := h.table()
	h.wantFindings(h.findings(h.Dir), "data-under-mount ssd: 2 files (3Ki)")
	h.Run("doctor", "ssd").Want(1, "warning data-under-mount "+h.at("ssd"), "fix: ")
	if !slices.Equal(before, h.table()) {
		t.Error("the doctor changed the mount table")
	}
	h.unmount("ssd")
	h.WantFile(h.at("ssd/wal"), strings.Repeat("x", 1024))
}

func TestPrivateCopyOfAnUnmountedVolumeIsHeld(t *testing.T) {
	h := newSharedHost(t)
	const secret = "kubelet/pods/1234/volumes/kubernetes.io~secret/token"
	h.disk(secret)
	holder := h.container(unix.MS_PRIVATE, func() {})
	h.container(unix.MS_SLAVE, func() {})
	h.wantFindings(h.findings())
	h.unmount(secret)
	h.wantFindings(h.findings(), "held-in-namespace "+secret+": sleep (pid "+holder+")")
}

func TestStackedMountsAreFound(t *testing.T) {
	h := newHost(t)
	h.disk("ssd")
	h.disk("ssd")
	h.wantFindings(h.findings(h.Dir), "mount-stacked ssd: 2 mounts")
}

func TestOverlappingSharedBindsAreFound(t *testing.T) {
	h := newSharedHost(t)
	for range 3 {
		h.bind("data", "data/inner", unix.MS_REC)
	}
	found := h.findings(h.Dir)
	h.wantFindings(slices.DeleteFunc(found, func(f finding.Finding) bool { return f.Code == "mount-stacked" }), "mount-table-growth data/inner: overlap")
}

func TestWritableMountBeneathAReadOnlyBindIsFoundUnlessPutThere(t *testing.T) {
	h := newHost(t)
	h.disk("src/sub")
	h.bind("src", "leaky", unix.MS_REC)
	h.bind("src", "meant", 0)
	h.disk("meant/sub")
	for _, name := range []string{"leaky", "meant"} {
		h.set(name, unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY)
	}
	h.wantFindings(h.findings(h.Dir), "writable-submount leaky/sub: "+h.at("src/sub"))
}

func TestRootThatNobodyServesOrUsesIsAbandoned(t *testing.T) {
	h := newHost(t)
	h.Apply(h.pod("db", "emptyDir: {}", ""))
	h.Env = []string{"BELAY_ROOT=" + h.at("another")}
	abandoned := "abandoned-root root: belay --root " + h.Root + " node drain"
	h.wantFindings(h.findings(), abandoned)
	h.wantAbsent("another")
	h.Env = nil

	user := h.sleeper(h.Path("db", "v"))
	h.wantFindings(h.findings())
	user.Kill()
	run := h.Start("run", "--pod", "db", "--", "sh", "-c", "echo up; exec sleep 600")
	run.Await("up\n")
	h.wantFindings(h.findings())
	run.Signal(unix.SIGTERM)
	run.Wait()
	serve := h.Serve()
	h.wantFindings(h.findings())
	serve.Kill()
	h.wantFindings(h.findings(), abandoned)
	h.OK("node", "drain")
	h.wantFindings(h.findings())
}

func TestWrongUsageIsRefused(t *testing.T) {
	h := newHost(t)
	for _, args := range []string{"doctor --pid 0", "doctor --dry-run", "doctor --metrics :0", "doctor --every 0", "doctor --grace soon", "mounts a b"} {
		h.Run(strings.Fields(args)...).Want(2)
	}
	for _, command := range []string{"doctor", "mounts"} {
		h.Run(command, "missing").Want(1, h.at("missing"), "no such file")
		h.Run(command, "--pid", "99999999").Want(1, "no process 99999999")
	}
	h.wantAbsent(h.Root)
}

func TestMetricsFollowTheFindings(t *testing.T) {
	h := newHost(t)
	h.disk("ssd")
	h.disk("ssd")
	watch := h.Start("doctor", h.Dir, "--every", "50ms", "--metrics", "127.0.0.1:0")
	watch.Await("/metrics\n", "mount-stacked")
	url := regexp.MustCompile(`http://\S+`).FindString(watch.Result().Stderr)
	shows := func(pattern string) {
		sandbox.Eventually(t, func() error {
			response, err := http.Get(url)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if body, _ := io.ReadAll(response.Body); !regexp.MustCompile(pattern).Match(body) {
				return fmt.Errorf("no %s in %s", pattern, body)
			}
			return nil
		})
	}
	shows(`belay_doctor_findings{code="mount-stacked",severity="warning"} 1`)
	shows(`\nbelay_doctor_last_run_timestamp_seconds [1-9]`)
	h.unmount("ssd")
	shows(`belay_doctor_findings{code="mount-stacked",severity="warning"} 0`)
	watch.Await("no problems found")
	if out := watch.Stop().Stdout; strings.Count(out, "mount-stacked") != 1 {
		t.Errorf("the finding should be printed once:\n%s", out)
	}
}

func TestMountsShowsPropagationAndOwners(t *testing.T) {
	h := newSharedHost(t)
	h.Apply(h.pod("db", "emptyDir: {}", ""))
	h.disk("kubelet/pods/1234/volumes/kubernetes.io~csi/pv-1/mount")
	h.disk("docker/containers/" + strings.Repeat("ab", 32) + "/mounts/shm")
	h.disk("odd\x1b[31m\nname")
	unit := h.inUnit("ssd", true)
	h.disk("ssd")
	h.set("ssd", unix.MS_PRIVATE)
	h.OK("mounts", ".").Want(0, "belay workload default/db, volume v", "kubelet pod 1234, volume pv-1", "docker container abababababab\n",
		"├─"+h.Dir+`/odd\x1b[31m\nname`, "└─"+h.at("ssd"), "systemd "+unit, "shared:")

	pid := h.container(unix.MS_SLAVE, func() { h.disk("ssd") })
	var list struct{ Items []doctor.Item }
	h.Must(json.Unmarshal([]byte(h.OK("mounts", "--pid", pid, "-o", "json", h.Dir).Stdout), &list))
	top, stack := list.Items[0], list.Items[len(list.Items)-2:]
	if top.Path != h.Dir || top.Propagation != "slave" || !stack[0].Hidden || stack[1].Hidden || stack[1].Parent != stack[0].ID || stack[1].Depth != 2 {
		t.Errorf("%+v", list.Items)
	}
}
