//go:build system

package kubelet

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/sandbox"
	tt "github.com/belay-storage/belay/test/treetest"
)

func TestHungMountIsNotAskedAnything(t *testing.T) {
	sandbox.NeedRoot(t)
	n := newFakeNode(t)
	share := n.pod + "/volumes/kubernetes.io~nfs/share"
	tt.Make(t, share+"/")
	fusetest.Mount(t, share).Swallow()
	n.fix().want(t, orphanedPod, "")
	n.wantClear()
}

func TestUnmountBehindAHungMountIsGivenUp(t *testing.T) {
	sandbox.NeedRoot(t)
	defer func(bound time.Duration) { unmountBound = bound }(unmountBound)
	unmountBound = time.Second
	n := newFakeNode(t)
	share := n.pod + "/volumes/kubernetes.io~nfs/share"
	tt.Make(t, share+"/")
	hung := fusetest.Mount(t, share)
	tt.Must(t, unix.Mount("tmpfs", share+"/"+fusetest.Subdir, "tmpfs", 0, ""))
	hung.Swallow()
	n.fix().want(t, orphanedPod, "does not answer")
	n.wantUntouched()
}
