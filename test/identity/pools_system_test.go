//go:build system

package identity

import (
	"os"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestDiskClassKeepsItsImagesInItsPool(t *testing.T) {
	sandbox.NeedRoot(t)
	t.Parallel()
	s := newSSD(harness.New(t))
	s.class = poolClass("test", api.ClassDisk, "path: "+s.pool)
	s.keep()
	wantEntries(t, s.disk+"/disk/*.img", 1)
	remove(s.Host, "root.json", "store.db")
	s.Apply(s.class + claim("db") + pod("db", data("db")))
	wantData(s.Host, "db", "data", "kept")
	s.OK("delete", "workload", "db")
	s.OK("volume", "check", "db")
	s.OK("volume", "destroy", "db")
	wantEntries(t, s.disk+"/disk/*.img", 0)
}

func TestHungPoolHoldsUpNoOther(t *testing.T) {
	sandbox.NeedRoot(t)
	t.Parallel()
	s := newSSD(harness.New(t))
	s.keep()
	s.Must(os.Mkdir(s.Dir+"/hdd", 0o700))
	server := fusetest.Mount(t, s.pool)
	server.Stop()
	defer server.Resume()
	s.Apply(poolClass("hdd", api.ClassDisk, "path: "+s.Dir+"/hdd"))
	s.OK("volume", "create", "other", "--class", "hdd", "--size", "8Mi")

	// A new store cannot tell that a claim's data is not in the pool that hangs.
	remove(s.Host, "store.db")
	s.Apply(s.class)
	waits(s.Start("volume", "create", "db", "--class", "test"), "does not answer")
}
