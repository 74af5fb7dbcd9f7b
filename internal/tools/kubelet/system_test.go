//go:build system

package kubelet

import (
	"errors"
	"os"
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

// holdUnseen keeps a mount busy with a descriptor in flight, which no scan shows.
func holdUnseen(t *testing.T, dir string) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	tt.Must(t, err)
	defer unix.Close(fd)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	tt.Must(t, err)
	t.Cleanup(func() { tt.Must(t, errors.Join(unix.Close(pair[0]), unix.Close(pair[1]))) })
	tt.Must(t, unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(fd), nil, 0))
}

func TestBusyMountThatAnswersIsNotForced(t *testing.T) {
	sandbox.NeedRoot(t)
	n := newFakeNode(t)
	share := n.pod + "/volumes/kubernetes.io~nfs/share"
	tt.Make(t, share+"/")
	fusetest.Mount(t, share)
	holdUnseen(t, share)
	n.fix().want(t, orphanedPod, "something unseen uses it")
	n.wantUntouched()
	_, err := os.ReadFile(share + "/" + fusetest.File)
	tt.Must(t, err)
}

func TestBusyHungMountIsDetachedUnlessItIsOfACSIVolume(t *testing.T) {
	sandbox.NeedRoot(t)
	defer func(bound time.Duration) { answerTimeout = bound }(answerTimeout)
	answerTimeout = 100 * time.Millisecond
	for volume, reason := range map[string]string{"local": "", "pv": "could hide a writer"} {
		n := newFakeNode(t)
		source, subPath := sandbox.Dir(t), n.pod+"/volume-subpaths/"+volume+"/c/0"
		tt.Make(t, subPath+"/")
		hung := fusetest.Mount(t, source)
		tt.Must(t, unix.Mount(source, subPath, "", unix.MS_BIND, ""))
		holdUnseen(t, subPath)
		hung.Swallow()
		n.fix().want(t, orphanedPod, reason)
		if reason == "" {
			n.wantClear()
		} else {
			n.wantUntouched()
		}
	}
}

func TestBusyHungMountThatIsAloneIsForced(t *testing.T) {
	sandbox.NeedRoot(t)
	defer func(bound time.Duration) { answerTimeout = bound }(answerTimeout)
	answerTimeout = 100 * time.Millisecond
	n := newFakeNode(t)
	share := n.pod + "/volumes/kubernetes.io~nfs/share"
	tt.Make(t, share+"/")
	hung := fusetest.Mount(t, share)
	holdUnseen(t, share)
	hung.Swallow()
	n.fix().want(t, orphanedPod, "")
	n.wantClear()
}

func TestUnmountBehindAHungMountIsGivenUp(t *testing.T) {
	sandbox.NeedRoot(t)
	defer func(bound time.Duration) { unmountTimeout = bound }(unmountTimeout)
	unmountTimeout = time.Second
	n := newFakeNode(t)
	share := n.pod + "/volumes/kubernetes.io~nfs/share"
	tt.Make(t, share+"/")
	hung := fusetest.Mount(t, share)
	tt.Must(t, unix.Mount("tmpfs", share+"/"+fusetest.Subdir, "tmpfs", 0, ""))
	hung.Swallow()
	n.fix().want(t, orphanedPod, "does not answer")
	n.wantUntouched()
}
