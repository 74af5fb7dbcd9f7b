//go:build system

package boltfile

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/test/sandbox"
)

// onDisk mounts a new ext4 filesystem. Its image has only what has left the page cache.
func onDisk(t *testing.T) (dir, image string) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "mount")
	image, dir = filepath.Join(sandbox.Dir(t), "image"), sandbox.Dir(t)
	for _, command := range [][]string{{"mkfs.ext4", "-q", "-b", "4096", image, "24M"}, {"mount", "-o", "loop", image, dir}} {
		if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v: %s", command, err, out)
		}
	}
	return dir, image
}

func contentsOf(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func TestOpenSyncsACommitThatOnlyThePageCacheHas(t *testing.T) {
	dir, image := onDisk(t)
	f, _ := open(t, dir+"/file.db", Options{})
	f.db.NoSync = true // as if the process were killed before its sync
	must(t, f.Write(records{"intent": []byte("only in memory")}))
	must(t, f.Close())
	_, loaded := open(t, f.path, Options{})
	disk := contentsOf(t, image)
	if !bytes.Contains(disk, loaded.Records["intent"]) || !bytes.Contains(disk, contentsOf(t, f.path)[:2*pageSize]) {
		t.Error("the commit that was loaded is not on the disk")
	}
}

// After a failed sync the kernel keeps the new page, and counts it as written.
func TestOpenWritesAgainAMetaPageWhoseSyncFailed(t *testing.T) {
	dir, image := onDisk(t)
	f, _ := open(t, dir+"/file.db", Options{})
	before := contentsOf(t, f.path)[:2*pageSize]
	must(t, f.Write(records{"intent": {}}))
	must(t, f.Close())
	after := contentsOf(t, f.path)[:2*pageSize]
	disk, err := os.OpenFile(image, os.O_WRONLY, 0)
	must(t, err)
	defer disk.Close()
	_, err = disk.WriteAt(before, int64(bytes.Index(contentsOf(t, image), after)))
	must(t, err)
	open(t, f.path, Options{})
	if !bytes.Contains(contentsOf(t, image), after) {
		t.Error("the disk still has the older meta page")
	}
}
