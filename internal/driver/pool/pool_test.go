package pool

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("want an error with %q, got %v", words, err)
	}
}

func TestUnusedPoolWaitsForItsConfiguredDisk(t *testing.T) {
	root := sandbox.Dir(t)
	configure(t, hostconf.Mount{Point: root + "/volumes", Source: "/dev/md0", Manual: true})
	must(t, os.Mkdir(root+"/volumes", 0o700))
	Learn(root)
	wantError(t, Default(root).Use(builtin.Dir), "mounts /dev/md0 at")
	must(t, unix.Mount("test", root+"/volumes", "tmpfs", 0, ""))
	must(t, Default(root).Use(builtin.Dir))
}

func TestPoolMemoOfEachFormat(t *testing.T) {
	root := sandbox.Dir(t)
	memo := filepath.Join(root, "pools", "volumes.json")
	must(t, os.Mkdir(filepath.Dir(memo), 0o700))
	for text, want := range map[string]string{
		`{"format":1,"mark":".belay-pool/a-b"}`: "is not at", `{"format":2,"mark":{}}`: "use a newer belay", `{`: "is damaged",
	} {
		must(t, os.WriteFile(memo, []byte(text), 0o600))
		wantError(t, Default(root).Check(), want)
	}
}

func TestPoolOfAClassWaitsForItsConfiguredDisk(t *testing.T) {
	dir := sandbox.Dir(t)
	p := At(dir+"/root", dir+"/ssd/belay")
	configure(t, hostconf.Mount{Point: dir + "/ssd", Source: "/dev/md0"})
	must(t, os.MkdirAll(p.Path, 0o700))
	wantError(t, p.Open(), "mounts /dev/md0 at")
	must(t, unix.Mount("test", dir+"/ssd", "tmpfs", 0, ""))
	wantError(t, p.Open(), "does not exist")
	must(t, os.Mkdir(p.Path, 0o700))
	must(t, p.Open())
	if found, err := Of(p.Root, p.Handle("v")); found != p {
		t.Fatal(found, err)
	}
}

func TestPoolWhoseDirectoryIsGoneCanBeForgotten(t *testing.T) {
	dir := sandbox.Dir(t)
	p := At(dir+"/root", dir+"/ssd")
	must(t, os.Mkdir(p.Path, 0o700))
	must(t, p.Open())
	must(t, os.Rename(p.Path, dir+"/gone"))
	wantError(t, p.Check(), "belay volume accept "+p.Path)
	_, err := Accept(p.Root, p.Path)
	must(t, err)
	_, err = Of(p.Root, p.Handle("v"))
	wantError(t, err, "does not know")
}

func TestMemoOfAClassesPoolKeepsItsForm(t *testing.T) {
	root := sandbox.Dir(t)
	id := builtin.PoolID("/mnt/ssd")
	must(t, os.Mkdir(root+"/pools", 0o700))
	must(t, os.WriteFile(root+"/pools/"+id+".json", []byte(`{"format":1,"path":"/mnt/ssd","mark":".belay-pool/a-b"}`), 0o600))
	if p, err := Of(root, "v@518653df0dfacef2bffce96e"); p.Path != "/mnt/ssd" {
		t.Fatal(id, p, err)
	}
}

// configure stands in for /etc/fstab.
func configure(t *testing.T, m hostconf.Mount) {
	t.Cleanup(func() { configured.expires = time.Time{} })
	configured.mounts, configured.expires = []hostconf.Mount{m}, time.Now().AddDate(1, 0, 0)
}
