package e2e

import (
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

func TestOnlyNamingADrainedRootDeletesItsVolumes(t *testing.T) {
	// This runs alone, since another test's `belay run` has a copy of this root's mount.
	h := harness.New(t)
	h.Apply(claim("db", "") + user("db", "db"))
	published := h.Path("db", "v")
	plant(h, published)
	found, _ := filepath.Glob(h.Root + "/volumes/dir/*/canary")
	equal(t, "the number of volumes", len(found), 1)
	data := filepath.Dir(found[0])
	collectAll := []string{"gc", filepath.Dir(h.Root), "--older-than", "0s", "--unmount", "--keep", "[^" + filepath.Base(h.Root)[:1] + "]*"}

	for _, dir := range []string{filepath.Dir(data), data, published} {
		h.Run("gc", dir, "--older-than", "0s").Want(1, "never collects")
	}
	h.Run(collectAll...).Want(1, "kept "+h.Root)
	h.Run("rm", "--unmount", h.Root).Want(1, "node drain")
	wantCanary(t, published)

	h.OK("node", "drain")
	h.Run(collectAll...).Want(1, "kept "+h.Root)
	h.Run("rm", "--unmount", data).Want(1, "volume destroy")
	wantCanary(t, data)

	h.OK("rm", "--unmount", h.Root)
	wantAbsent(t, h.Root)
}
