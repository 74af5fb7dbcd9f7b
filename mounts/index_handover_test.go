package mounts_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

func TestIndexFollowsAMountThatIsHandedOverDuringTheCall(t *testing.T) {
	dir, x := scratch(t), newIndex(t)
	first, second := at(t, tmpfs(t, "volume", dir, "first")), mkdir(t, dir, "second")
	handed := false
	got, err := x.Select(t.Context(), func(m *mounts.Mount) bool {
		if !handed {
			handed = true
			bind(t, first.Path, second)
			check(t, unix.Unmount(first.Path, 0))
		}
		return m.Device == first.Device
	})
	if check(t, err); len(got.Under(first.Path))+len(got.Under(second)) == 0 {
		t.Fatalf("the filesystem was mounted throughout, and the index gives %+v", got)
	}
}
