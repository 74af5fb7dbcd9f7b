package kubelet

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
	tt "github.com/belay-storage/belay/test/treetest"
)

func TestDryRunForeseesTheRepair(t *testing.T) {
	n := newFakeNode(t)
	subPath, scratch := n.pod+"/volume-subpaths/pv/c/0", n.pod+"/volumes/"+emptyDir+"/scratch"
	tt.Make(t, subPath+"/", scratch+"/file", scratch+"/inside/", n.root+"/outside/canary")
	tt.Bind(t, n.target, subPath)
	tt.Bind(t, n.root+"/outside", scratch+"/inside")

	n.examine(Options{})
	plan := n.examine(Options{Fix: true, DryRun: true})
	n.wantUntouched()
	done := n.fix()
	done.want(t, mountInEmptyDir, "")
	for _, code := range []string{orphanedPod, leakedStaging} {
		if planned, taken := plan.want(t, code, "still").Steps, done.want(t, code, "").Steps; !slices.Equal(planned, taken) {
			t.Errorf("planned %q\nbut did %q", planned, taken)
		}
	}
	n.wantClear()
	tt.Intact(t, n.root+"/outside/canary")
	if v := n.driver.Volumes()[0]; len(v.Staged)+len(v.Published) > 0 {
		t.Errorf("the driver still has %s", v)
	}
}

func TestNothingChangesWithoutAWholeListOfPods(t *testing.T) {
	n := newFakeNode(t)
	n.addPod(liveUID)
	for name, answer := range map[string]http.HandlerFunc{
		"expired":     func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusGone) },
		"forbidden":   func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusForbidden) },
		"cut short":   func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"kind": "PodList", "items": [`) },
		"not a list":  func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{}`) },
		"with no UID": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"kind": "PodList", "items": [{}]}`) },
	} {
		t.Log("the second page is", name)
		n.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Query().Has("continue") {
				answer(w, r)
			}
			return r.URL.Query().Has("continue")
		}
		n.fix().want(t, clusterUnknown, "could not compare")
		n.wantUntouched()
	}
}

func TestDamageIsReportedWithNoCluster(t *testing.T) {
	n := newFakeNode(t)
	write(t, beside(n.target), "")
	n.kubeconfig = ""
	r := n.fix()
	r.want(t, clusterUnknown, "found no kubeconfig")
	r.want(t, damagedMetadata, "pods are not known")
	n.wantUntouched()
}

func TestAnotherClusterThanKubeletsIsNotBelieved(t *testing.T) {
	n := newFakeNode(t)
	tt.Must(t, os.Symlink(newFakeCluster(t, "second").kubeconfig, n.root+"/kubeconfig"))
	n.fix().want(t, clusterUnknown, "not the cluster")
	n.wantUntouched()
}

func TestPodThatArrivesDuringTheRepairKeepsItsVolume(t *testing.T) {
	n := newFakeNode(t)
	n.intercept = func(http.ResponseWriter, *http.Request) bool {
		if _, err := os.Stat(n.pod); err != nil && len(n.pods) == 0 {
			n.addPod(liveUID)
		}
		return false
	}
	r := n.fix()
	r.want(t, orphanedPod, "")
	r.want(t, leakedStaging, "ns/db")
	tt.Intact(t, n.staging+"/canary")
}

func TestOrphanInUseIsLeftWhole(t *testing.T) {
	n := newFakeNode(t)
	file, err := os.Open(n.target + "/canary")
	tt.Must(t, err)
	defer file.Close()
	n.fix().want(t, orphanedPod, "in use by")
	n.wantUntouched()
}

func TestKubeletInAnotherProgramIsFoundByItsSocket(t *testing.T) {
	root := sandbox.Dir(t)
	tt.Make(t, root+"/pod-resources/")
	t.Chdir(root)
	socket, err := net.Listen("unix", "pod-resources/kubelet.sock")
	tt.Must(t, err)
	if k := kubeletOf(root); k.PID != os.Getpid() || time.Since(k.started) > time.Hour || k.started.After(time.Now()) {
		t.Errorf("found %+v", k)
	}
	socket.Close()
	if k := kubeletOf(root); k.PID != 0 || k.unseen {
		t.Errorf("found %+v", k)
	}
}

func TestLostHandlesComeFromThePersistentVolume(t *testing.T) {
	n := newFakeNode(t)
	write(t, beside(n.target), "{")
	tt.Must(t, os.Remove(beside(n.staging)))
	n.fix().want(t, orphanedPod, "handle is lost")
	n.wantUntouched()

	n.addVolume("2000")
	n.fix().want(t, damagedMetadata, "")
	n.wantClear()
	if calls := n.driver.Calls(testdriver.Unpublish, testdriver.Unstage); len(calls) != 2 {
		t.Errorf("the driver got %v", calls)
	}
}

func TestUnmountedDirectoryWithALostHandleIsRemoved(t *testing.T) {
	n := newFakeNode(t)
	n.driver.Kill()
	for _, path := range []string{n.target, n.staging} {
		tt.Must(t, errors.Join(unix.Unmount(path, 0), os.Truncate(beside(path), 0)))
	}
	n.fix().want(t, leakedStaging, "")
	n.wantClear()
}

func TestFilesWhereAMountShouldBeAreQuarantined(t *testing.T) {
	n := newFakeNode(t)
	tt.Must(t, unix.Unmount(n.target, 0))
	tt.Make(t, n.target+"/canary")
	bare := []string{"volumes/kubernetes.io~nfs/share", "volume-subpaths/pv/c/0", "volumes/" + csiPlugin + "/pv/other", "unknown"}
	for _, dir := range bare {
		tt.Make(t, n.pod+"/"+dir+"/canary")
	}
	n.fix().want(t, strayFiles, "")
	n.wantClear()
	if len(n.quarantined()) != len(bare)+1 {
		t.Errorf("the quarantine has %q", n.quarantined())
	}
	for _, dir := range n.quarantined() {
		tt.Intact(t, dir+"/canary")
		if note, _ := os.ReadFile(filepath.Dir(dir) + "/ORIGIN.txt"); !strings.Contains(string(note), "from: "+n.pod) {
			t.Errorf("the note is %q", note)
		}
	}
}

// A driver may delete all that it finds at a target which is not mounted.
func TestMountInsideABareTargetIsNotLeftToTheDriver(t *testing.T) {
	n := newFakeNode(t)
	tt.Must(t, unix.Unmount(n.target, 0))
	tt.Make(t, n.target+"/canary", n.target+"/inside/", n.root+"/outside/canary")
	tt.Bind(t, n.root+"/outside", n.target+"/inside")
	steps := n.fix().want(t, orphanedPod, "").Steps
	if !strings.HasPrefix(steps[0], "unmount") || !strings.HasPrefix(steps[1], "quarantine") {
		t.Fatalf("did %q", steps)
	}
	tt.Intact(t, n.root+"/outside/canary", n.quarantined()[0]+"/canary")
}

func TestNothingChangesFromAPodWithoutTheHostsPIDs(t *testing.T) {
	n := newFakeNode(t)
	t.Setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
	n.fix().want(t, orphanedPod, "hostPID")
	n.wantUntouched()
}

func TestSymlinkInAnOrphanIsNotFollowed(t *testing.T) {
	n := newFakeNode(t)
	tt.Make(t, n.root+"/outside/pv/mount/canary")
	tt.Must(t, errors.Join(os.Symlink(n.root+"/outside", n.pod+"/volumes/kubernetes.io~nfs"),
		os.Symlink(n.root+"/outside", n.root+"/pods/"+liveUID), os.Symlink(n.root+"/outside/pv", filepath.Dir(n.target)+"2")))
	n.fix()
	n.wantClear()
	tt.Intact(t, n.root+"/outside/pv/mount/canary")
}

func TestUnmountDoesNotSpreadToTheHostsOwnMount(t *testing.T) {
	n := newFakeNode(t)
	disk, local := n.root+"/disk", n.pod+"/volumes/kubernetes.io~local-volume/pv"
	tt.Make(t, disk+"/", local+"/")
	tt.Tmpfs(t, disk)
	tt.Must(t, unix.Mount("", disk, "", unix.MS_SHARED, ""))
	tt.Make(t, disk+"/inner/")
	tt.Bind(t, disk, local)
	tt.Tmpfs(t, disk+"/inner")
	tt.Make(t, disk+"/inner/canary")
	n.fix().want(t, orphanedPod, "")
	tt.Intact(t, disk+"/inner/canary")
}

func TestFailingDriverCostsNoMetadata(t *testing.T) {
	defer func(bound time.Duration) { callTimeout = bound }(callTimeout)
	for reason, fault := range map[string]testdriver.Fault{
		"did not answer": {Stall: true}, "Internal": {Code: codes.Internal}, "is still mounted": {Code: codes.NotFound},
	} {
		callTimeout = time.Minute
		if fault.Stall {
			callTimeout = 100 * time.Millisecond
		}
		n := newFakeNode(t)
		n.driver.Inject(fault)
		r := n.fix()
		r.want(t, orphanedPod, reason)
		r.want(t, leakedStaging, "also mounted")
		n.wantUntouched()

		n.driver.Clear()
		callTimeout = time.Minute
		n.fix()
		n.wantClear()
	}
}

func TestMuteDriverIsGivenUp(t *testing.T) {
	defer func(bound time.Duration) { handshakeTimeout = bound }(handshakeTimeout)
	handshakeTimeout = 100 * time.Millisecond
	n := newFakeNode(t)
	tt.Must(t, unix.Kill(n.driver.PID(), unix.SIGSTOP))
	tt.Must(t, unix.Waitid(unix.P_PID, n.driver.PID(), nil, unix.WSTOPPED, nil))
	n.fix().want(t, orphanedPod, "does not answer")
	n.wantUntouched()
}

func TestDriverIsGivenTheRootAsKubeletSpellsIt(t *testing.T) {
	n := newFakeNode(t)
	link := sandbox.Dir(t) + "/link"
	tt.Must(t, os.Symlink(n.root, link))
	n.driver.Inject(testdriver.Fault{Code: codes.Internal})
	_, err := Examine(t.Context(), Options{Root: link, Kubeconfig: n.kubeconfig, Node: "node", Fix: true})
	tt.Must(t, err)
	if calls := n.driver.Calls(testdriver.Unpublish); len(calls) != 1 || calls[0].TargetPath != link+n.target[len(n.root):] {
		t.Errorf("the driver got %v", calls)
	}
}

func TestReadsKubeletsFlags(t *testing.T) {
	dir := sandbox.Dir(t)
	write(t, dir+"/etc/config", "staticPodPath: static")
	got := fromFlags([]string{"kubelet", "--root_dir", "state/", "--kubeconfig=/a", "--hostname-override=Web", "--config", "/etc/config"}, "/srv", dir)
	if want := (Kubelet{Root: "/srv/state", Kubeconfig: "/a", Node: "web", manifests: "/etc/static"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
