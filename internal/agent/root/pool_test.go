package root

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/test/sandbox"
)

func bind(t *testing.T, from, to string) {
	t.Helper()
	must(t, os.MkdirAll(from, 0o700))
	must(t, os.MkdirAll(to, 0o700))
	must(t, unix.Mount(from, to, "", unix.MS_BIND, ""))
}

func TestPoolIsMissedWhereverItsDiskIsMounted(t *testing.T) {
	for _, at := range []string{"volumes", "volumes/disk"} {
		dir := sandbox.Dir(t)
		root, pool := dir+"/root", dir+"/root/"+at
		bind(t, dir+"/first", pool)
		must(t, open(t, root).Prepare())

		must(t, unix.Unmount(pool, 0))
		wantError(t, UsePool(root, builtin.Disk), "belay volume accept "+pool)
		bind(t, dir+"/second", pool)
		wantError(t, CheckPool(root), "is not at "+pool)
		must(t, unix.Unmount(pool, 0))
		bind(t, dir+"/first", pool)
		must(t, UsePool(root, builtin.Disk))

		bind(t, dir+"/second", pool)
		_, err := AcceptPool(root, pool)
		must(t, err)
		must(t, CheckPool(root))
		must(t, unix.Unmount(pool, 0))
		wantError(t, CheckPool(root), "is not at "+pool)
	}
}

func TestPoolThatIsLinkedToMissingDiskStopsOnlyItsVolumes(t *testing.T) {
	dir := sandbox.Dir(t)
	r := open(t, dir+"/root")
	must(t, os.Mkdir(tmpfs(t, dir+"/disk", "")+"/pool", 0o700))
	must(t, os.Symlink(dir+"/disk/pool", r.Path+"/volumes"))
	must(t, r.Prepare())
	must(t, unix.Unmount(dir+"/disk", 0))
	must(t, r.Prepare())
	wantError(t, CheckPool(r.Path), "is not at")
}

func TestPoolThatIsCoveredIsNotTakenForEmpty(t *testing.T) {
	r := open(t, sandbox.Dir(t))
	must(t, r.Prepare())
	must(t, UsePool(r.Path, builtin.Dir))
	tmpfs(t, r.Path+"/volumes", "")
	wantError(t, CheckPool(r.Path), "hides the volumes")
}

func TestUnusedPoolWaitsForItsConfiguredDisk(t *testing.T) {
	r := open(t, sandbox.Dir(t))
	t.Cleanup(func() { configured.expires = configured.expires.AddDate(-1, 0, 0) })
	configuredMounts()
	configured.expires = configured.expires.AddDate(1, 0, 0)
	configured.mounts = []hostconf.Mount{{Point: r.Path + "/volumes", Source: "/dev/md0", Manual: true}}
	must(t, r.Prepare())
	wantError(t, UsePool(r.Path, builtin.Dir), "mounts /dev/md0 at")
	tmpfs(t, r.Path+"/volumes", "")
	must(t, UsePool(r.Path, builtin.Dir))
}

func TestPoolMemoOfEachFormat(t *testing.T) {
	root := sandbox.Dir(t)
	memo := filepath.Join(root, "pools", "volumes.json")
	must(t, os.Mkdir(filepath.Dir(memo), 0o700))
	for text, want := range map[string]string{
		`{"format":1,"mark":".belay-pool-a"}`: "is not at", `{"format":2,"mark":{}}`: "use a newer belay", `{`: "is damaged",
	} {
		must(t, os.WriteFile(memo, []byte(text), 0o600))
		wantError(t, CheckPool(root), want)
	}
}

func TestNewRootWaitsForItsMountUnit(t *testing.T) {
	top := sandbox.Dir(t)
	wants := top + "/etc/systemd/system/local-fs.target.wants"
	must(t, os.MkdirAll(wants, 0o700))
	must(t, os.WriteFile(wants+"/../data.mount", []byte("[Mount]\nWhat=/dev/md0\nWhere="+top+"/data\n"), 0o600))
	must(t, os.Symlink("../data.mount", wants+"/data.mount"))
	_, err := lock(top+"/data/root", true, top)
	wantError(t, err, "systemctl start data.mount")
}
