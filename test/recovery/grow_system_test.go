//go:build system

package recovery

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestKillAroundEverySyncOfAGrowthWithADisk(t *testing.T) {
	needDisks(t)
	sandbox.NeedPrograms(t, "resize2fs")
	sweep(t, func(t *testing.T, fault string) harness.Result {
		g := newGrowth(newRig(t), claim("db", api.ClassDisk)+pod("db", data("db")), 64<<20)
		result := g.killedAt(fault)
		size := g.resume()
		image, err := os.Stat(g.glob(layout.Volumes + "/disk/*.img")[0])
		g.Must(err)
		var stat unix.Statfs_t
		g.Must(unix.Statfs(g.Path("db", "data"), &stat))
		if capacity := int64(stat.Blocks) * int64(stat.Bsize); image.Size() != size || capacity < size/2 { //nolint:unconvert // Bsize is narrower on some machines
			t.Fatalf("the claim has %d bytes, the image %d and the filesystem %d", size, image.Size(), capacity)
		}
		g.finish("db")
		g.OK("volume", "check", "db").Want(0, "sound")
		return result
	}, "store.before", "store.after")
}
