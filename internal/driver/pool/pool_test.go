package pool

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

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
	t.Cleanup(func() { configured.expires = configured.expires.AddDate(-1, 0, 0) })
	configuredMounts()
	configured.expires = configured.expires.AddDate(1, 0, 0)
	configured.mounts = []hostconf.Mount{{Point: root + "/volumes", Source: "/dev/md0", Manual: true}}
	must(t, os.Mkdir(root+"/volumes", 0o700))
	Learn(root)
	wantError(t, Use(root, builtin.Dir), "mounts /dev/md0 at")
	must(t, unix.Mount("test", root+"/volumes", "tmpfs", 0, ""))
	must(t, Use(root, builtin.Dir))
}

func TestPoolMemoOfEachFormat(t *testing.T) {
	root := sandbox.Dir(t)
	memo := filepath.Join(root, "pools", "volumes.json")
	must(t, os.Mkdir(filepath.Dir(memo), 0o700))
	for text, want := range map[string]string{
		`{"format":1,"mark":".belay-pool-a"}`: "is not at", `{"format":2,"mark":{}}`: "use a newer belay", `{`: "is damaged",
	} {
		must(t, os.WriteFile(memo, []byte(text), 0o600))
		wantError(t, Check(root), want)
	}
}
