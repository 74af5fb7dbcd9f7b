package root

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestEarlierPathWinsOnlyWhileItHasTheMountPoints(t *testing.T) {
	first, view, other := sandbox.Dir(t), sandbox.Dir(t), sandbox.Dir(t)
	wantPath := func(reached, want string) {
		t.Helper()
		r, err := Lock(reached, true)
		must(t, err)
		defer r.Unlock()
		if r.Path != want {
			t.Fatalf("reached at %s, the root works under %s, want %s", reached, r.Path, want)
		}
		must(t, r.Prepare())
	}
	wantPath(first, first)
	must(t, unix.Mount(first, view, "", unix.MS_BIND, ""))
	must(t, unix.Mount("", view, "", unix.MS_PRIVATE, ""))
	wantPath(view, view)

	must(t, os.Mkdir(filepath.Join(view, layout.Staging, "point"), 0o700))
	wantPath(first, view)

	must(t, unix.Mount(other, view, "", unix.MS_BIND, ""))
	wantPath(first, first)
}
