package doctor

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

const required = `annotations: {belay/require-mount: "true"}, name:`

func (h *host) localClaim(path string) string {
	return `{apiVersion: v1, kind: PersistentVolume, metadata: {name: pv}, spec: {storageClassName: "", local: {path: ` + h.at(path) + `}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: "", volumeName: pv}}
---
` + h.pod("db", "persistentVolumeClaim: {claimName: data}", "")
}

func TestWorkloadWaitsForItsDiskAndGoesOn(t *testing.T) {
	h := newHost(t)
	h.Serve()
	h.Must(os.Symlink("fstab/pg", h.at("link")))
	h.inFstab("fstab", "nofail")
	h.inFstab("above/disk", "defaults")
	annotated := func(manifest string) string { return strings.Replace(manifest, "name:", required, 1) }
	h.mkdir("volume")
	applies := []*harness.Process{
		h.waiting(h.pod("fstab", hostPath("link"), ""), "/etc/fstab mounts /dev/md0 at "+h.at("fstab")),
		h.waiting(h.pod("above", hostPath("above"), ""), "/etc/fstab mounts /dev/md0 at "+h.at("above/disk")),
		h.waiting(annotated(h.pod("pod", hostPath("pod"), "")), "belay/require-mount"),
		h.waiting(annotated(h.localClaim("volume")), "belay/require-mount"),
	}
	unit := h.inUnit("unit", false)
	applies = append(applies, h.waiting(h.pod("unit", hostPath("unit/pg"), ""), "systemctl start "+unit))
	for _, name := range []string{"fstab", "above", "pod", "unit"} {
		h.wantAbsent(name)
	}
	if got := h.Mounts(); len(got) > 0 {
		t.Fatalf("mounted too early: %v", got)
	}

	h.Must(os.Rename(h.mkdir("prepared"), h.at("fstab")))
	for _, name := range []string{"fstab", "above/disk", "pod", "volume", "unit"} {
		h.disk(name)
	}
	h.mkdir("fstab/pg")
	for _, apply := range applies {
		apply.Wait().Want(0)
	}
	h.wantCanary(h.Path("pod", "v"))
	h.wantCanary(h.Path("db", "v"))
	h.wantCanary(h.Path("above", "v") + "/disk")
	for _, name := range []string{"fstab", "unit"} {
		h.Write(h.Path(name, "v")+"/canary", "alive")
		h.wantCanary(name + "/pg")
	}
}

func TestFilesystemWithNoLastingIdentityMayBeNewButNotMissing(t *testing.T) {
	h := newHost(t)
	pod := h.pod("db", hostPath("ram/pg"), "")
	for range 2 {
		h.disk("ram")
		h.Apply(pod)
		h.Delete(pod)
		h.unmount("ram")
	}
	apply := h.waiting(pod, "belay volume accept "+h.at("ram/pg"))
	h.wantAbsent("ram/pg")
	h.Run("volume", "accept", h.at("elsewhere")).Want(1, "published nothing from")
	h.OK("volume", "accept", "./ram").Want(0, h.at("ram/pg")+": accepted")
	apply.Wait().Want(0)
	h.Delete(pod)

	memos, _ := filepath.Glob(filepath.Join(h.Root, layout.Paths, "*"))
	h.Write(memos[0], `{"format": 2}`)
	h.waiting(pod, "use a newer belay")
	h.WantFile(memos[0], `{"format": 2}`)
}

func TestEachPropagationIsHonoured(t *testing.T) {
	for _, c := range []struct {
		fields  string
		in, out bool
	}{
		{"", false, false},
		{"mountPropagation: None", false, false},
		{"mountPropagation: HostToContainer", true, false},
		{"mountPropagation: HostToContainer, readOnly: true", true, false},
		{"mountPropagation: Bidirectional", true, true},
	} {
		t.Run(strings.TrimPrefix(c.fields, "mountPropagation: "), func(t *testing.T) {
			h := newSharedHost(t)
			h.mkdir("src/own")
			h.mkdir("src/command")
			pod := h.pod("db", hostPath("src"), c.fields)
			h.Apply(pod)
			target := h.Path("db", "v")
			run := h.Start("run", "--pod", "db", "--", "sh", "-c", "echo pid=$$.; exec sleep 600")
			run.Await(".\n")
			pid := strings.Trim(run.Result().Stdout, "pid=.\n")
			view := "/proc/" + pid + "/root" + h.at("in")
			h.disk("src/later")
			h.disk(target + "/own")
			h.apart(0, func() {
				ns, err := os.Open("/proc/" + pid + "/ns/mnt")
				h.Must(err)
				defer ns.Close()
				h.Must(unix.Setns(int(ns.Fd()), unix.CLONE_NEWNS))
				h.disk("in/command")
			})
			for dir, want := range map[string]bool{target + "/later": c.in, view + "/later": c.in, "src/own": c.out, "src/command": c.out} {
				if _, err := os.Stat(h.at(dir) + "/canary"); want != (err == nil) {
					t.Errorf("%s: want a mount: %v; %v", dir, want, err)
				}
			}
			run.Signal(unix.SIGTERM)
			run.Wait()
			h.Delete(pod)
			h.WantNothingLeft()
			h.wantCanary("src/later")
		})
	}
}

func TestBidirectionalTeardownLeavesTheHostsMountsAndNoCopies(t *testing.T) {
	h := newSharedHost(t)
	h.disk("src/before")
	pod := h.pod("db", hostPath("src"), "mountPropagation: Bidirectional")
	h.Apply(pod)
	target := h.Path("db", "v")
	h.bind(h.Root, "alias", unix.MS_REC)
	service := h.sleeperApart()
	h.disk(target + "/own")

	user := h.sleeper(target + "/own")
	deleting := h.Feed(pod, "delete", "-f", "-")
	deleting.Await("in use by sleep")
	h.wantCanary(target + "/own")
	h.disk("src") // it arrives on top of the target too
	user.Kill()
	deleting.Wait().Want(0)
	h.WantNothingLeft()
	theirs, err := mounts.ReadPID(service.PID())
	h.Must(err)
	if left := append(theirs.Under(h.Root+"/workloads"), h.table().Under(h.at("alias/workloads"))...); len(left) > 0 {
		t.Errorf("copies are left: %v", left)
	}
	h.wantCanary("src")
	h.unmount("src")
	h.wantCanary("src/before")
	h.wantCanary("src/own")
}

func (h *host) sleeperApart() (p *harness.Process) {
	h.apart(unix.MS_SLAVE, func() { p = h.sleeper("/") })
	return p
}

func TestReadOnlyReachesTheMountsBeneathUnlessDisabled(t *testing.T) {
	h := newHost(t)
	h.disk("src/sub")
	for mode, want := range map[string]error{"Enabled": unix.EROFS, "IfPossible": unix.EROFS, "Disabled": nil} {
		name := strings.ToLower(mode)
		h.Apply(h.pod(name, hostPath("src"), "readOnly: true, recursiveReadOnly: "+mode))
		target := h.Path(name, "v")
		top, sub := os.WriteFile(target+"/new", nil, 0o644), os.WriteFile(target+"/sub/new", nil, 0o644)
		run := h.Run("run", "--pod", name, "--", "sh", "-c", "! touch in/new && touch in/sub/new")
		if !errors.Is(top, unix.EROFS) || !errors.Is(sub, want) || (run.Code == 0) != (want == nil) {
			t.Errorf("%s: %v, %v, %s", mode, top, sub, run)
		}
	}
	h.Serve()
	h.wantFindings(h.findings(h.Dir))
}

func TestModesThatCannotBeHadAreRefusedAndNothingIsStored(t *testing.T) {
	h := newHost(t)
	const both = "mountPropagation: Bidirectional"
	h.refuses(h.pod("db", hostPath("src"), both), "mount --make-rshared "+h.Dir)
	h.refuses(h.pod("db", hostPath("src"), "mountPropagation: HostToContainer"), "private, not shared")
	h.set("", unix.MS_SHARED)
	second := func(path, fields string) string {
		pod := strings.Replace(h.pod("db", hostPath("src")+"}, {name: w, "+hostPath(path), both), both, both+"}, {name: w, "+fields, 1)
		return strings.ReplaceAll(pod, "$DIR", h.Dir)
	}
	for manifest, reason := range map[string]string{
		h.pod("db", hostPath(""), ""):                                                       "overlaps belay's root",
		h.pod("db", "emptyDir: {}", both):                                                   "only a hostPath or local",
		h.pod("db", hostPath("src"), both+", subPath: a"):                                   "subPath cannot",
		h.pod("db", hostPath("src"), "recursiveReadOnly: Enabled"):                          "needs readOnly",
		h.pod("db", hostPath("src"), both+", readOnly: true, recursiveReadOnly: Enabled"):   "arrive writable",
		second("src/sub", "mountPath: /other, "+both):                                       "keep only the outer one",
		second("other", "mountPath: $DIR/in/sub"):                                           "would spread to the host",
		h.pod("a", hostPath("src"), both) + "---\n" + h.pod("b", hostPath("src/sub"), both): "of workload a",
	} {
		h.refuses(manifest, reason)
	}
	if out := h.OK("get", "workloads").Stdout; out != "" {
		t.Error(out)
	}
	h.wantAbsent("src")
}

func TestOverlapThatApplyCannotSeeIsWaitedOut(t *testing.T) {
	h := newSharedHost(t)
	const both = "mountPropagation: Bidirectional"
	h.Serve()
	h.bind("src/sub", "alias", 0)
	first := h.pod("a", hostPath("src"), both)
	h.Apply(first)
	h.Run("run", "--pod", "a", "-v", "data:"+h.at("in/data"), "--", "true").Want(1, "would spread to the host")
	apply := h.waiting(h.pod("b", hostPath("alias"), both), "overlaps the Bidirectional mount")
	h.Delete(first)
	apply.Wait().Want(0)
}

func TestDriverWhoseMountsDoNotArriveIsNamed(t *testing.T) {
	for name, reason := range map[string]string{"private": "do not propagate to belay's mount namespace", "moved": "has belay's root at $DIR/other;"} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.Serve()
			var d *testdriver.Driver
			h.apart(unix.MS_PRIVATE, func() {
				if name == "moved" {
					h.bind(h.Root, "other", 0)
					h.disk(h.Root + "/workloads")
					h.mkdir(layout.Point{Volume: layout.VolumeID(testdriver.DefaultName, "one"), Target: layout.TargetID("default", "db", "v")}.Dir(h.Root))
				}
				d = h.Driver(testdriver.Config{NoStage: true})
			})
			d.AddVolume("one")
			manifest := strings.Replace(h.localClaim("x"), "local: {path: "+h.at("x")+"}", "csi: {driver: "+testdriver.DefaultName+", volumeHandle: one}", 1)
			h.waiting(manifest, strings.ReplaceAll(reason, "$DIR", h.Dir), ":rshared")
			h.Run("path", "db", "v").Want(1)
		})
	}
}
