package gc

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/local/bolt"
	tt "github.com/belay-storage/belay/test/treetest"
)

const volumeName = "pvc-0123456789abcdef01234567"

// makeRoot makes an idle root whose store has the given keys.
func makeRoot(t *testing.T, root string, keys ...string) {
	t.Helper()
	tt.Make(t, root+"/"+layout.Identity, root+"/staging/", root+"/workloads/", root+"/drivers/", root+"/quarantine/", root+"/volumes/dir/")
	s, _, err := bolt.Open(root+"/"+layout.Store, false)
	tt.Must(t, err)
	put := map[string][]byte{model.ClusterKey: []byte("{}")}
	for _, key := range keys {
		put[key] = []byte("{}")
	}
	_, err = s.Commit(t.Context(), store.Txn{Put: put})
	tt.Must(t, errors.Join(err, s.Close()))
}

func TestIdleRootWithDataOrClaimsSurvivesItsParent(t *testing.T) {
	const root = "dir/job/root"
	withData := func(t *testing.T) { makeRoot(t, root); tt.Make(t, root+"/volumes/dir/db/canary") }
	for name, prepare := range map[string]func(*testing.T){
		"a claim": func(t *testing.T) {
			makeRoot(t, root, model.Key(api.Ref{Kind: api.KindClaim, Namespace: "prod", Name: "db"}))
		},
		"a retained volume": func(t *testing.T) { makeRoot(t, root, model.Key(api.Ref{Kind: api.KindVolume, Name: "db"})) },
		"data":              withData,
		"quarantined files": func(t *testing.T) { makeRoot(t, root); tt.Make(t, root+"/quarantine/1/canary") },
		"a damaged store":   func(t *testing.T) { makeRoot(t, root); tt.Make(t, root+"/"+layout.Store) },
		"bound onto itself": func(t *testing.T) { withData(t); tt.Bind(t, root, root) },
		"a disk of volumes": func(t *testing.T) { makeRoot(t, root); tt.Tmpfs(t, root+"/volumes", "dir/db/canary") },
		"no records left": func(t *testing.T) {
			withData(t)
			tt.Must(t, errors.Join(os.Remove(root+"/"+layout.Identity), os.Remove(root+"/"+layout.Store)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			tt.Enter(t)
			prepare(t)
			makeRoot(t, "dir/unused")
			before := mountedIn(t, os.Getpid())
			collect(t, &Collector{Unmount: true}, outcomes{"job": Blocked, "unused": Removed}, reasons{root: BelayRoot})
			unmountAndRemove(t, "dir", reasons{root: BelayRoot})
			wantMounted(t, os.Getpid(), before...)
			tt.Must(t, unix.Access(root+"/volumes/dir", unix.F_OK))

			unmountAndRemove(t, root, nil)
			tt.Only(t, "dir", "job/")
		})
	}
}

func TestRootThatIsNotDrainedSurvivesBeingNamed(t *testing.T) {
	tt.Enter(t, "root/volumes/dir/db/canary", "root/staging/x/")
	makeRoot(t, "root")
	unmountAndRemove(t, "root", reasons{"root": BelayRoot})
	tt.Bind(t, "root", "root")
	unmountAndRemove(t, "root", reasons{"root": BelayRoot})
	wantMounted(t, os.Getpid(), "root")
	tt.Intact(t, "root/volumes/dir/db/canary")
}

// enterRoutes makes a root with a volume, and other ways to reach that volume.
func enterRoutes(t *testing.T) {
	tt.Enter(t, "root/volumes/dir/db/sub/canary", "root/quarantine/1/canary", "root/staging/disk/mount/", "root/workloads/host/mount/",
		"all/", "one/", "image/", "host/job/file")
	makeRoot(t, "root")
	tt.Must(t, os.Symlink("root/volumes/dir", "link"))
	tt.Bind(t, "root/volumes/dir", "all")
	tt.Bind(t, "root/volumes/dir/db", "one")
	tt.Tmpfs(t, "root/staging/disk/mount", "sub/canary")
	tt.Bind(t, "root/staging/disk/mount", "image")
	tt.Bind(t, "host", "root/workloads/host/mount")
}

func TestCollectsNothingInAVolumeHoweverItIsReached(t *testing.T) {
	enterRoutes(t)
	for _, dir := range []string{
		"root/volumes/dir", "root/volumes/dir/db", "root/volumes/dir/db/sub", "root/quarantine", "link", "link/db",
		"all", "all/db", "one", "one/sub", "image", "root/staging/disk/mount", "root/workloads/host/mount",
	} {
		if report, err := (&Collector{Dir: dir, now: later}).Run(t.Context()); err == nil {
			t.Errorf("%s: got %+v", dir, report)
		}
	}
	tt.Intact(t, "root/volumes/dir/db/sub/canary", "root/quarantine/1/canary", "image/sub/canary", "host/job/file")

	// A directory of the host does not become belay's by being given to a workload.
	_, err := (&Collector{Dir: "host", now: later}).Run(t.Context())
	tt.Must(t, err)
	tt.Only(t, "host")
}

func TestRemoveKeepsWholeVolumesAndDeletesFilesInThem(t *testing.T) {
	enterRoutes(t)
	for _, path := range []string{
		"root/volumes", "root/volumes/dir", "root/volumes/dir/db", "link/db", "all/db", "root/store.db", "root/staging/disk/mount",
	} {
		unmountAndRemove(t, path, reasons{path: BelayRoot})
	}
	tt.Intact(t, "root/volumes/dir/db/sub/canary", "root/staging/disk/mount/sub/canary")
	tt.Make(t, "other/root.json")
	unmountAndRemove(t, "other/root.json", nil)
	unmountAndRemove(t, "one/sub", nil)
	unmountAndRemove(t, "root/quarantine/1", nil)
	tt.Only(t, "root/volumes/dir", "db/")
	tt.Only(t, "root/quarantine")
}

func TestVolumesAreRecognisedAwayFromTheirRoot(t *testing.T) {
	const pool = "dir/ssd/dir"
	enterExpired(t, pool+"/"+volumeName+"/canary")
	collect(t, &Collector{}, outcomes{"ssd": Blocked}, reasons{pool: BelayRoot})
	if report, err := (&Collector{Dir: pool, now: later}).Run(t.Context()); err == nil {
		t.Errorf("got %+v", report)
	}
	unmountAndRemove(t, "dir", reasons{pool: BelayRoot})
	tt.Intact(t, pool+"/"+volumeName+"/canary")
}

func TestPoolThatARootLinksToIsKnownByItsMark(t *testing.T) {
	enterExpired(t, "dir/ssd/.belay-pool/1", "dir/ssd/db/canary")
	collect(t, &Collector{}, outcomes{"ssd": Blocked}, reasons{"dir/ssd": BelayRoot})
	for _, dir := range []string{"dir/ssd", "dir/ssd/db"} {
		if report, err := (&Collector{Dir: dir, now: later}).Run(t.Context()); err == nil {
			t.Errorf("%s: got %+v", dir, report)
		}
	}
	tt.Intact(t, "dir/ssd/db/canary")
}

func TestRemoveKeepsAPoolAwayFromItsRoot(t *testing.T) {
	data := []string{"data/pool/dir/" + volumeName + "/canary", "data/pool/dir/static/canary", "data/pool/disk/" + volumeName + ".img",
		"data/pool/records/1.json", "data/pool/.belay-pool/1", "data/linked/.belay-pool/1", "data/linked/" + volumeName + "/canary"}
	tt.Enter(t, append(data, "data/pool/other/file", "data/pool/dir/static/junk")...)
	for _, path := range []string{
		"data/pool", "data/pool/dir", "data/pool/disk", "data/pool/records", "data/pool/records/1.json", "data/pool/.belay-pool",
		"data/pool/dir/" + volumeName, "data/pool/dir/static", "data/pool/disk/" + volumeName + ".img", "data/linked", "data/linked/" + volumeName,
	} {
		unmountAndRemove(t, path, reasons{path: BelayRoot})
	}
	unmountAndRemove(t, "data", reasons{"data/pool": BelayRoot, "data/linked": BelayRoot})
	unmountAndRemove(t, "data/pool/other", nil)
	unmountAndRemove(t, "data/pool/dir/static/junk", nil)
	tt.Only(t, ".", data...)
}
