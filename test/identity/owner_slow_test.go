//go:build system

package identity

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestOwnerIsGivenThroughAKillAtAnyPoint(t *testing.T) {
	sandbox.NeedRoot(t)
	t.Parallel()
	manifest := "{apiVersion: v1, kind: PersistentVolumeClaim, spec: {accessModes: [ReadWriteOnce]}, " +
		`metadata: {name: db, annotations: {volume.podman.io/uid: "70", volume.podman.io/gid: "71"}}}` + "\n" + pod("db", data("db"))
	for point := 1; ; point++ {
		h := harness.New(t)
		h.Env = []string{fmt.Sprint("BELAY_FAULT=any:", point)}
		killed := strings.Contains(h.Feed(manifest, "apply", "-f", "-").Wait().Stderr, "fault: killed")
		h.Env = nil
		h.Apply(manifest)
		var stat syscall.Stat_t
		h.Must(syscall.Stat(h.Path("db", "data"), &stat))
		if stat.Uid != 70 || stat.Gid != 71 {
			t.Fatalf("after a kill at point %d the owner is %d:%d", point, stat.Uid, stat.Gid)
		}
		if !killed {
			t.Logf("killed at %d points", point-1)
			return
		}
	}
}
