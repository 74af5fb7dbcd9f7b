//go:build system

package kubelet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
	tt "github.com/belay-storage/belay/test/treetest"
)

// node is what the cases share.
type node struct {
	plain, attaching *driver
	// asDaemonSet and asKubelet give the doctor only the rights of those.
	asDaemonSet, asKubelet string
	// shared is a volume of the bystander, a pod that no case may disturb.
	shared    volume
	bystander pod
	staticDir string
}

func TestDoctorOnARealKubelet(t *testing.T) {
	if unavailable != "" {
		sandbox.Skip(t, unavailable)
	}
	n := &node{plain: startDriver(t, "plain.csi.belay", false), attaching: startDriver(t, "attaching.csi.belay", true)}
	run(t, "kubectl", "create", "-f", harness.Module()+"/packaging/kubernetes/doctor.yaml")
	n.asDaemonSet = withToken(t, run(t, "kubectl", "create", "token", "-n", "belay", "belay-doctor"))
	n.asKubelet = withToken(t, read(t, nodeDir()+"/node-token"))
	tt.Must(t, os.WriteFile(nodeDir()+"/manifests/static.yaml", []byte("# not JSON"+podSpec("static", "")), 0o644))
	n.shared = n.plain.newVolume(t, "shared", false)
	n.bystander = startPod(t, "bystander", n.shared, n.plain.newVolume(t, "bystander-raw", true))
	sandbox.Eventually(t, func() error {
		hash, err := try("", "kubectl", "get", "pod", "static-node", "-o", `jsonpath={.metadata.annotations.kubernetes\.io/config\.hash}`)
		n.staticDir = root + "/pods/" + hash
		_, notStarted := os.Stat(pod{dir: n.staticDir}.scratch() + "/started")
		return errors.Join(err, notStarted)
	})
	before := n.bystanders(t)

	for _, c := range []struct {
		name string
		test func(*testing.T)
	}{
		{"HealthyNodeHasNoFinding", n.healthy},
		{"KubeletKilledBetweenUnpublishAndUnstage", n.killedBeforeUnstage},
		{"MetadataDamagedBeforeARestart", n.damagedBeforeRestart},
		{"MetadataDamagedUnderARunningKubelet", n.damagedWhileRunning},
		{"FilesLeftInAnUnmountedTarget", n.strayFiles},
		{"AttachmentThatNothingRemoves", n.staleAttachment},
		{"DiskUnderAHostPathIsNotMounted", n.missingDisk},
		{"OrphanOfAStoppedKubelet", n.stoppedKubelet},
		{"HungMountsInAnOrphan", n.hungMounts},
		{"FixInALoopWhilePodsComeAndGo", n.churn},
	} {
		if !t.Run(c.name, func(t *testing.T) {
			c.test(t)
			awaitHealthy(t)
			if after := n.bystanders(t); !slices.Equal(before, after) {
				t.Errorf("the mounts of the other pods were\n%v\nand are\n%v", before, after)
			}
			intact(t, n.bystander.target(n.shared)+"/sub/canary")
		}) {
			break // what it left would fail the rest
		}
	}
}

// bystanders returns the mounts of the pods that stay.
func (n *node) bystanders(t *testing.T) (found mounts.Table) {
	table, err := mounts.Read()
	tt.Must(t, err)
	for _, m := range table.Under(root) {
		if strings.Contains(m.Path, filepath.Base(n.bystander.dir)) || strings.HasPrefix(m.Path, n.staticDir) || m.Path == n.shared.staging() {
			found = append(found, m)
		}
	}
	return found
}

func (n *node) healthy(t *testing.T) {
	for _, args := range [][]string{nil, {"--fix"}, {n.asDaemonSet}, {n.asKubelet}} {
		if r := doctor(t, args...).ofKubelet(); len(r) > 0 {
			t.Errorf("with %q: %s", args, r)
		}
	}
	for _, verb := range []string{"create", "update", "patch", "delete"} {
		if answer, _ := try("", "kubectl", n.asDaemonSet, "auth", "can-i", verb, "pods"); answer != "no" {
			t.Errorf("may the DaemonSet %s pods? %q", verb, answer)
		}
	}
}

func (n *node) killedBeforeUnstage(t *testing.T) {
	v := n.attaching.newVolume(t, "leaked", false)
	p := startPod(t, "leaker", v)
	n.attaching.Inject(testdriver.Fault{Method: testdriver.Unstage, Stall: true, Times: 1})
	run(t, "kubectl", "delete", "pod", p.name)
	n.attaching.WaitStalled(1)
	stopKubelet(t)
	startKubelet(t)

	awaitFinding(t, "detached-while-mounted", v.staging())
	doctor(t, n.asKubelet).want(t, "detached-while-mounted", v.staging())
	doctor(t, "--fix", "--grace=1h").leftAlone(t, "leaked-staging", v.staging(), "--grace")
	doctor(t, "--fix", "--dry-run").leftAlone(t, "leaked-staging", v.staging(), "kubectl cordon node")
	// The node stays cordoned. The pods of the later cases name it, and so still arrive.
	run(t, "kubectl", "cordon", "node")
	fixByDaemonSet(t, "leaked-staging")
	v.released(t)
}

func metadataOf(mountPoint string) string { return filepath.Dir(mountPoint) + "/vol_data.json" }

func (n *node) damagedBeforeRestart(t *testing.T) {
	empty, missing := n.attaching.newVolume(t, "empty", false), n.plain.newVolume(t, "missing", false)
	p := startPod(t, "damaged", empty, missing)
	stopKubelet(t)
	damaged := []string{metadataOf(p.target(empty)), metadataOf(empty.staging()), metadataOf(p.target(missing)), metadataOf(missing.staging())}
	tt.Must(t, errors.Join(os.Truncate(damaged[0], 0), os.Truncate(damaged[1], 0), os.Remove(damaged[2]), os.Remove(damaged[3])))
	p.forceDelete(t)
	startKubelet(t)
	p.awaitContainersGone(t)

	awaitFinding(t, "detached-while-mounted", empty.staging())
	r := fix(t, n.asDaemonSet)
	r.want(t, "orphaned-pod", p.dir)
	for _, path := range damaged {
		r.want(t, "damaged-metadata", path)
	}
	gone(t, p.dir)
	empty.released(t)
	missing.released(t)
}

// A kubelet that still counts the volume as staged would give the next pod a bare
// directory, if the doctor unstaged it behind kubelet's back.
func (n *node) damagedWhileRunning(t *testing.T) {
	v, attached := n.plain.newVolume(t, "remembered", false), n.attaching.newVolume(t, "in-use", false)
	p := startPod(t, "remembered", v, attached)
	tt.Must(t, errors.Join(os.Truncate(metadataOf(p.target(v)), 0), os.Truncate(metadataOf(attached.staging()), 0)))
	doctor(t, "--fix").leftAlone(t, "damaged-metadata", metadataOf(p.target(v)), "still exists")
	p.forceDelete(t)
	p.awaitContainersGone(t)

	fix(t, n.asKubelet).want(t, "damaged-metadata", metadataOf(p.target(v)))
	gone(t, p.dir)
	v.released(t)
	attached.released(t)
	run(t, "kubectl", "delete", "pod", startPod(t, "successor", v).name)
}

func (n *node) strayFiles(t *testing.T) {
	v := n.attaching.newVolume(t, "stray", false)
	p := startPod(t, "stray", v)
	tt.Must(t, unix.Unmount(p.target(v), 0))
	tt.Must(t, os.WriteFile(p.target(v)+"/late", []byte(canary), 0o644))
	run(t, "kubectl", "delete", "pod", p.name, "--wait=false")
	p.awaitContainersGone(t)
	doctor(t, "--fix").leftAlone(t, "stray-files", p.target(v), "still exists")
	p.forceDelete(t)

	fix(t).want(t, "stray-files", p.target(v))
	if found := quarantined(); len(found) != 1 {
		t.Fatalf("the quarantine has %q", found)
	}
	intact(t, quarantined()[0]+"/late")
	gone(t, p.dir)
	v.released(t)
	run(t, "kubectl", "wait", "--for=delete", "--timeout=90s", v.attachment())
}

func (n *node) staleAttachment(t *testing.T) {
	v := n.attaching.newVolume(t, "stale", false)
	create(t, `
{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: %s, finalizers: [belay/test]},
  spec: {attacher: %s, nodeName: node, source: {persistentVolumeName: stale}}}`, filepath.Base(v.attachment()), n.attaching.Config.Name)
	v.answerAttachment(t)
	before := run(t, "kubectl", "get", v.attachment(), "-o", "yaml")
	if f := doctor(t, "--fix").want(t, "stale-attachment", v.attachment()); f.Repaired || run(t, "kubectl", "get", v.attachment(), "-o", "yaml") != before {
		t.Errorf("--fix changed the attachment: %+v", f)
	}
	run(t, "kubectl", "patch", v.attachment(), "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
	run(t, "kubectl", "delete", v.attachment())
}

// What the pod wrote lies on the node's disk, beneath the mount that came late.
func (n *node) missingDisk(t *testing.T) {
	disk := sandbox.Dir(t)
	spec := podSpec("early", "echo data > /memory/written")
	create(t, "%s", strings.Replace(spec, "emptyDir: {medium: Memory}", "hostPath: {path: "+disk+"}", 1))
	sandbox.Eventually(t, func() error { return unix.Access(disk+"/written", unix.F_OK) })
	run(t, "kubectl", "delete", "pod", "early")
	tt.Tmpfs(t, disk)
	doctor(t, "--fix").want(t, "data-under-mount", disk)
	tt.Must(t, unix.Unmount(disk, 0))
	if text := read(t, disk+"/written"); text != "data" {
		t.Errorf("the hidden file holds %q", text)
	}
}

// The orphan has subPaths, a raw device, a volume that another pod shares, and a
// mount in its emptyDir, whose files kubelet would delete.
func (n *node) stoppedKubelet(t *testing.T) {
	own, raw := n.plain.newVolume(t, "own", false), n.plain.newVolume(t, "raw", true)
	p := startPod(t, "orphan", own, raw, n.shared)
	outside, inside := sandbox.Dir(t), p.scratch()+"/inside"
	tt.Must(t, errors.Join(os.WriteFile(outside+"/canary", []byte(canary), 0o644), os.Mkdir(inside, 0o755)))
	tt.Must(t, unix.Mount(outside, inside, "", unix.MS_BIND, ""))
	doctor(t).want(t, "mount-in-emptydir", inside)

	stopKubelet(t)
	p.forceDelete(t)
	doctor(t, "--fix").leftAlone(t, "orphaned-pod", p.dir, "(pid ")
	p.killContainers(t)
	// Nothing but its name now says that this directory has a pod.
	static := pod{"static-node", n.staticDir}
	static.forceDelete(t)
	static.killContainers(t)

	doctor(t, "--fix", "--node=another").want(t, "cluster-unknown", root)
	doctor(t, "--fix", withToken(t, "wrong")).want(t, "cluster-unknown", root)
	plan := doctor(t, "--fix", "--dry-run")
	intact(t, p.target(own)+"/sub/canary")
	done := fix(t)
	for code, paths := range map[string][]string{"orphaned-pod": {p.dir}, "leaked-staging": {own.staging(), raw.staging()}} {
		for _, path := range paths {
			if planned, taken := plan.want(t, code, path).Steps, done.want(t, code, path).Steps; !slices.Equal(planned, taken) {
				t.Errorf("planned %q\nbut did %q", planned, taken)
			}
		}
	}
	gone(t, p.dir)
	own.released(t)
	raw.released(t)
	gone(t, root+"/plugins/kubernetes.io/csi/volumeDevices/raw")
	if loops := run(t, "losetup", "--list"); strings.Contains(loops, filepath.Base(p.dir)) || strings.Contains(loops, raw.canary()) {
		t.Errorf("a loop device is left:\n%s", loops)
	}
	intact(t, outside+"/canary")
	if _, err := os.Stat(static.scratch() + "/started"); err != nil {
		t.Errorf("the static pod lost its files: %v", err)
	}
}

func (n *node) hungMounts(t *testing.T) {
	disk := sandbox.Dir(t)
	local := fusetest.Mount(t, disk)
	create(t, claimed, "local", "Filesystem", fmt.Sprintf(`local: {path: %s},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}`, disk))
	create(t, "%s", strings.Replace(podSpec("hung", "", volume{name: "local"}), "subPath: sub", "subPath: "+fusetest.Subdir, 1))
	run(t, "kubectl", "wait", "--for=condition=Ready", "--timeout=90s", "pod/hung")
	p := pod{"hung", root + "/pods/" + run(t, "kubectl", "get", "pod", "hung", "-o", "jsonpath={.metadata.uid}")}

	stopKubelet(t)
	p.forceDelete(t)
	p.killContainers(t)
	share := p.dir + "/volumes/kubernetes.io~nfs/share"
	tt.Must(t, os.MkdirAll(share, 0o755))
	nfs := fusetest.Mount(t, share)
	nfs.Swallow()
	local.Swallow()
	asked := nfs.Requests() + local.Requests()
	startKubelet(t)
	sandbox.Eventually(t, func() error {
		if nfs.Requests()+local.Requests() == asked {
			return errors.New("kubelet is not stuck yet")
		}
		return nil
	})

	r := doctor(t)
	r.want(t, "mount-hung", share)
	r.want(t, "orphaned-pod", p.dir)
	fix(t).want(t, "orphaned-pod", p.dir)
	gone(t, p.dir)
	if _, isRoot, err := mounts.At(disk); !isRoot {
		t.Errorf("the node's own mount of the local volume has gone (%v)", err)
	}
	local.Kill()
	tt.Must(t, unix.Unmount(disk, unix.MNT_DETACH))
}

// Each pod must find the canary, and its write must reach the volume. With no
// grace, and with forced deletes, the doctor sees orphans all the time.
func (n *node) churn(t *testing.T) {
	const rounds = 4
	inQuarantine := quarantined()
	volumes := []volume{n.plain.newVolume(t, "churn-a", false), n.plain.newVolume(t, "churn-b", false), n.shared}
	raw := n.plain.newVolume(t, "churn-raw", true)
	var stop atomic.Bool
	var loop sync.WaitGroup
	defer loop.Wait()
	defer stop.Store(true)
	loop.Go(func() {
		for !stop.Load() {
			if _, err := tryDoctor("--fix"); err != nil {
				t.Error(err)
				return
			}
		}
	})
	for round := range rounds {
		var pods []pod
		for i, v := range volumes {
			mounted := []volume{v}
			if i == round%len(volumes) {
				mounted = append(mounted, raw)
			}
			pods = append(pods, startPod(t, fmt.Sprintf("churn-%d-%d", round, i), mounted...))
		}
		for i, p := range pods {
			run(t, "kubectl", "exec", p.name, "--", "cp", "/disk/started", "/"+volumes[i].name+"/"+p.name)
			if _, err := os.Stat(n.plain.VolumeDir(volumes[i].handle) + "/" + p.name); err != nil {
				t.Errorf("the write of %s did not reach its volume: %v", p.name, err)
			}
			if (round+i)%2 == 0 {
				p.forceDelete(t)
			} else {
				run(t, "kubectl", "delete", "pod", p.name, "--wait=false")
			}
		}
	}
	sandbox.Eventually(t, func() error {
		if pods := run(t, "kubectl", "get", "pods", "-o", "name"); strings.Contains(pods, "churn") {
			return fmt.Errorf("pods are left: %s", pods)
		}
		return nil
	})
	awaitHealthy(t)
	for _, v := range []volume{volumes[0], volumes[1], raw} {
		v.released(t)
	}
	if now := quarantined(); !slices.Equal(now, inQuarantine) {
		t.Errorf("the quarantine has %q", now)
	}
}
