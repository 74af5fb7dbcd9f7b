package undo

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { harness.Main(m) }

func class(driver string, reclaim api.ReclaimPolicy) string {
	return fmt.Sprintf("---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: test}, provisioner: %s, reclaimPolicy: %s}\n", driver, reclaim)
}

const protect = `belay/protect: "true"`

func claim(annotations string) string {
	return "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db, annotations: {" + annotations + `}},
 spec: {storageClassName: test, accessModes: [ReadWriteOnce], resources: {requests: {storage: 16Mi}}}}
`
}

// on runs a shell command in a claim's volume.
func on(h *harness.Host, claim, command string) harness.Result {
	return h.OK("run", "-v", claim+":"+h.Dir+"/mnt", "--", "sh", "-c", "cd mnt && "+command)
}

func write(h *harness.Host, claim, text string) { on(h, claim, "printf '"+text+"' > canary") }

func wantData(t *testing.T, h *harness.Host, claim, text string) {
	t.Helper()
	if got := on(h, claim, "cat canary").Stdout; got != text {
		t.Fatalf("claim %s holds %q, want %q", claim, got, text)
	}
}

func trash(h *harness.Host) []api.Trash { return harness.Get[api.Trash](h, "trash", "-A") }

func wantTrash(t *testing.T, h *harness.Host, claims ...string) {
	t.Helper()
	var got []string
	for _, entry := range trash(h) {
		got = append(got, entry.Claim)
	}
	if slices.Sort(got); !slices.Equal(got, claims) {
		t.Fatalf("the trash has %q, want %q", got, claims)
	}
}

// canaries finds the files that write has made, wherever in the pool they are.
func canaries(h *harness.Host) (paths []string) {
	_ = filepath.WalkDir(h.Root+"/volumes", func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == "canary" {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func awaitEmptyPool(t *testing.T, h *harness.Host) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		if left, _ := filepath.Glob(h.Root + "/volumes/*/*"); len(left) > 0 {
			return fmt.Errorf("left in the pool: %q", left)
		}
		return nil
	})
}

func loseStore(h *harness.Host) {
	h.Must(os.Remove(h.Root + "/store.db"))
}

// backUp copies the store, and returns what restores the copy. That also removes what
// would tell belay that its store has been restored.
func backUp(h *harness.Host) (restore func()) {
	saved, err := os.ReadFile(h.Root + "/store.db")
	h.Must(err)
	return func() {
		h.Must(os.WriteFile(h.Root+"/store.db", saved, 0o600))
		h.Must(os.Remove(h.Root + "/seen.json"))
	}
}

// smallPool gives the root's pool a disk of its own.
func smallPool(h *harness.Host, size string) {
	h.Must(os.MkdirAll(h.Root+"/volumes", 0o700))
	h.Must(unix.Mount("tmpfs", h.Root+"/volumes", "tmpfs", 0, "size="+size))
}
