package root

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/driver/pool"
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
		root, disk := dir+"/root", dir+"/root/"+at
		bind(t, dir+"/first", disk)
		must(t, open(t, root).Prepare())

		must(t, unix.Unmount(disk, 0))
		wantError(t, pool.Default(root).Use(builtin.Disk), "belay volume accept "+disk)
		bind(t, dir+"/second", disk)
		wantError(t, pool.Default(root).Check(), "is not at "+disk)
		must(t, unix.Unmount(disk, 0))
		bind(t, dir+"/first", disk)
		must(t, pool.Default(root).Use(builtin.Disk))

		bind(t, dir+"/second", disk)
		_, err := pool.Accept(root, disk)
		must(t, err)
		must(t, pool.Default(root).Check())
		must(t, unix.Unmount(disk, 0))
		wantError(t, pool.Default(root).Check(), "is not at "+disk)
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
	wantError(t, pool.Default(r.Path).Check(), "is not at")
}

func TestPoolThatIsCoveredIsNotTakenForEmpty(t *testing.T) {
	r := open(t, sandbox.Dir(t))
	must(t, r.Prepare())
	must(t, pool.Default(r.Path).Use(builtin.Dir))
	tmpfs(t, r.Path+"/volumes", "")
	wantError(t, pool.Default(r.Path).Check(), "hides the volumes")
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
