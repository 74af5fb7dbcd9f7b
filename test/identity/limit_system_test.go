//go:build system

package identity

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/driver/dir"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestSwappedImagesAreRefused(t *testing.T) {
	sandbox.NeedRoot(t)
	swappedDataIsRefused(t, api.ClassDisk)
}

func shell(t *testing.T, script string, args ...string) {
	t.Helper()
	if out, err := exec.Command("sh", append([]string{"-ec", script}, args...)...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func TestBtrfsPoolEnforcesTheSizeOfADirectory(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.btrfs", "btrfs")
	t.Parallel()
	h := harness.New(t)
	pool := h.Dir + "/pool"
	shell(t, `mkdir "$0"; truncate -s 300M "$0.img"; mkfs.btrfs -q "$0.img"; mount -o loop "$0.img" "$0"`, pool)
	manifest := poolClass("test", api.ClassDir, `enforceSize: "true", path: `+pool) + claim("db") + pod("db", data("db"))
	waits(h.Feed(manifest, "apply", "-f", "-"), "btrfs quota enable")
	wantEntries(t, pool+"/dir/pvc-*", 0)
	shell(t, `btrfs quota enable "$0"; btrfs quota rescan -w "$0"`, pool)
	h.Apply(manifest)
	if shown := h.OK("get", "claims").Want(0, "16Mi").Stdout; strings.Contains(shown, "unlimited") {
		t.Errorf("the size is not shown as a limit:\n%s", shown)
	}
	put := func(name string) error {
		return os.WriteFile(h.Path("db", "data")+"/"+name, make([]byte, 10<<20), 0o600)
	}
	h.Must(put("first"))
	if put("second") == nil {
		t.Fatal("20Mi fit in 16Mi")
	}
	source := harness.Get[api.Volume](h, "volume", volumeOf(h, "db"))[0].Spec.CSI
	_, err := dir.Driver{Root: h.Root}.Expand(t.Context(), driver.ExpandRequest{
		Volume: model.DriverVolume{Handle: source.Handle, Attributes: source.Attributes}, Size: 40 << 20,
	})
	h.Must(err)
	h.Must(put("second"))
	if put("third") == nil && put("fourth") == nil && put("fifth") == nil {
		t.Fatal("50Mi fit in 40Mi")
	}
	h.OK("delete", "workload", "db")
	h.OK("volume", "destroy", "db", "--now")
	wantEntries(t, pool+"/dir/pvc-*", 0)

	h.OK("volume", "create", "copied", "--class", "test", "--size", "8Mi")
	shell(t, `rmdir "$0"; mkdir "$0"`, pool+"/dir/"+volumeOf(h, "copied"))
	h.OK("get", "claim", "copied").Want(0, "no longer limited")
}

func TestPoolThatCannotLimitADirectorySaysWhatCan(t *testing.T) {
	sandbox.NeedRoot(t)
	t.Parallel()
	h := harness.New(t)
	shell(t, `mkdir "$0"; mount -t tmpfs pool "$0"`, h.Dir+"/pool")
	h.Apply(poolClass("test", api.ClassDir, `enforceSize: "true", path: `+h.Dir+"/pool"))
	waits(h.Start("volume", "create", "db", "--class", "test", "--size", "8Mi"), "only XFS, ext4 and btrfs can")
	waits(h.Start("volume", "create", "sizeless", "--class", "test"), "enforces a size")
}

func TestImageWithNoNoteStaysThinIfItsClassSaysSo(t *testing.T) {
	sandbox.NeedRoot(t)
	t.Parallel()
	h := harness.New(t)
	h.Apply(poolClass("test", api.ClassDisk, `preallocate: "false"`) + claim("db") + pod("db", data("db")))
	// The release wrote neither.
	shell(t, `rm "$0"/volumes/disk/*.note "$0"/volumes/records/*`, h.Root)
	h.OK("delete", "workload", "db")
	h.Apply(pod("db", data("db")))
	if !harness.Get[api.Claim](h, "claim", "db")[0].Status.Thin {
		t.Fatal("the image was reserved")
	}
}
