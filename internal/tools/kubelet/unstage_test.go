package kubelet

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/test/testdriver"
	tt "github.com/belay-storage/belay/test/treetest"
)

// unmountBoth leaves the node as a reboot does.
func (n *fakeNode) unmountBoth() {
	tt.Must(n.t, unix.Unmount(n.target, 0))
	tt.Must(n.t, unix.Unmount(n.staging, 0))
}

func TestDriverFindsItsFilesWhenItUnstages(t *testing.T) {
	n := newFakeNode(t)
	n.unmountBoth()
	files := []string{n.staging + "/image-meta.json", n.staging + "/sub/data"}
	tt.Make(t, files...)
	n.driver.Inject(testdriver.Fault{Method: testdriver.Unstage, Code: codes.Internal})
	for range 2 {
		n.fix().want(t, leakedStaging, "Internal")
		tt.Intact(t, files...)
	}

	// This is what a driver does that deletes all that it finds.
	n.driver.Clear()
	tt.Must(t, os.Remove(files[1]))
	n.fix().want(t, leakedStaging, "")
	n.wantClear()
	if len(n.quarantined()) != 1 {
		t.Fatalf("the quarantine has %q", n.quarantined())
	}
	tt.Only(t, n.quarantined()[0], "globalmount/image-meta.json", "globalmount/sub/data")
	tt.Intact(t, n.quarantined()[0]+"/globalmount/sub/data")
}

func TestCopyReachesAQuarantineOnAnotherFilesystemAndReplacesNothing(t *testing.T) {
	n := newFakeNode(t)
	n.unmountBoth()
	tt.Make(t, n.staging+"/file", n.root+"/"+quarantineName+"/")
	tt.Tmpfs(t, n.root+"/"+quarantineName)
	n.driver.Inject(testdriver.Fault{Method: testdriver.Unstage, Code: codes.Internal, Times: 1})
	n.fix().want(t, leakedStaging, "Internal")
	write(t, n.staging+"/file", "written later")
	n.fix().want(t, leakedStaging, "")
	tt.Only(t, n.quarantined()[0], "globalmount/file", "globalmount/file.2")
	tt.Intact(t, n.quarantined()[0]+"/globalmount/file")
}

func TestDriverFindsItsFilesBesideATargetWhenItUnpublishes(t *testing.T) {
	n := newFakeNode(t)
	note := filepath.Dir(n.target) + "/state.json"
	tt.Make(t, note)
	n.driver.Inject(testdriver.Fault{Method: testdriver.Unpublish, Code: codes.Internal})
	n.fix().want(t, orphanedPod, "Internal")
	tt.Intact(t, note)
}

func TestFilesOfADriverThatCannotBeCalledStay(t *testing.T) {
	n := newFakeNode(t)
	n.unmountBoth()
	write(t, beside(n.target), "")
	write(t, beside(n.staging), "")
	tt.Make(t, n.staging+"/image-meta.json")
	n.fix().want(t, leakedStaging, "handle is lost")
	tt.Intact(t, n.staging+"/image-meta.json")
}

func TestDriverIsNotCalledWhileItsMountHidesFiles(t *testing.T) {
	for code, method := range map[string]testdriver.Method{orphanedPod: testdriver.Unpublish, leakedStaging: testdriver.Unstage} {
		n := newFakeNode(t)
		point := map[string]string{orphanedPod: n.target, leakedStaging: n.staging}[code]
		tt.Must(t, unix.Unmount(point, 0))
		tt.Make(t, point+"/hidden")
		tt.Bind(t, n.driver.VolumeDir("data"), point)
		n.examine(Options{Fix: true, DryRun: true}).want(t, code, "data-under-mount")
		n.fix().want(t, code, "data-under-mount")
		if calls := n.driver.Calls(method); len(calls) > 0 {
			t.Errorf("the driver got %v", calls)
		}

		// The way out that the message names.
		tt.Must(t, unix.Unmount(point, 0))
		n.fix().want(t, code, "")
		saved, _ := filepath.Glob(n.quarantined()[0] + "/globalmount/hidden")
		tt.Intact(t, append(saved, n.quarantined()[0]+"/hidden")[0])
	}
}

func TestNothingIsUnstagedUnderARunningKubeletUntilTheNodeIsCordoned(t *testing.T) {
	defer func(was time.Duration) { reactionTime = was }(reactionTime)
	reactionTime = 0
	n := newFakeNode(t)
	tt.Must(t, os.Chtimes(beside(n.staging), time.Time{}, time.Unix(1, 0))) // An earlier kubelet staged it.
	n.driver.Inject(testdriver.Fault{Method: testdriver.Unstage, Code: codes.Internal, Times: 1})
	n.fix().want(t, orphanedPod, "")
	tt.Make(t, n.root+"/pod-resources/")
	t.Chdir(n.root)
	kubelet, err := net.Listen("unix", "pod-resources/kubelet.sock")
	tt.Must(t, err)
	defer kubelet.Close()

	n.examine(Options{Fix: true, DryRun: true}).want(t, leakedStaging, "kubectl cordon node")
	n.fix().want(t, leakedStaging, "kubectl cordon node")
	tt.Intact(t, n.staging+"/canary")

	n.mu.Lock()
	n.objects["/api/v1/nodes/node"] = strings.Replace(n.objects["/api/v1/nodes/node"], "{", "{spec: {unschedulable: true}, ", 1)
	n.mu.Unlock()
	n.fix().want(t, leakedStaging, "")
	n.wantClear()
}
