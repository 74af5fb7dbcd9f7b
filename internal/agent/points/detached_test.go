package points

import (
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestDetachedUsersAreToldFromThoseOfTheNextDirectory(t *testing.T) {
	for name, subPath := range map[string]string{"top": "", "subPath": "dir"} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			disk := f.tmpfs(sandbox.Dir(t))
			f.write(disk + "/volume/dir/file")
			f.write(disk + "/next/dir/file")
			f.bind(disk+"/volume", f.target)
			seen := f.finish(withSubPaths("dir"), node.Healthy)
			request := node.DetachedRequest{Point: target, SubPaths: []string{"dir"}, Filesystems: []node.Filesystem{seen.Filesystem}}
			next := f.bind(disk+"/next", sandbox.Dir(t))
			f.start(func(cmd *exec.Cmd) { cmd.Dir = next })
			must(t, unix.Unmount(next, unix.MNT_DETACH))

			used := f.target
			if subPath != "" {
				used = target.SubPath(f.root, subPath)
			}
			stop := f.start(func(cmd *exec.Cmd) { cmd.Dir = used })
			must(t, f.CheckDetached(t.Context(), request))
			must(t, unix.Unmount(used, unix.MNT_DETACH))
			f.wantBusy(f.CheckDetached(t.Context(), request), "cat (pid", "working directory")
			stop()
			must(t, f.CheckDetached(t.Context(), request))
		})
	}
}

func TestMappingOnADetachedMountIsUse(t *testing.T) {
	sandbox.NeedRoot(t)
	f := setUp(t)
	disk := f.tmpfs(sandbox.Dir(t))
	f.write(disk + "/volume/file")
	f.bind(disk+"/volume", f.target)
	request := node.DetachedRequest{Point: target, Filesystems: f.loosen(target)}
	file, err := os.Open(f.target + "/file")
	must(t, err)
	mapped, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ, unix.MAP_SHARED)
	must(t, err)
	must(t, file.Close())
	must(t, unix.Unmount(f.target, unix.MNT_DETACH))
	f.wantBusy(f.CheckDetached(t.Context(), request), "mapped file /file")
	must(t, unix.Munmap(mapped))
	must(t, f.CheckDetached(t.Context(), request))
}

func TestDirVolumeMayBeAMountInItsPoolButNotElsewhereOnTheHost(t *testing.T) {
	f := setUp(t)
	f.bind(f.tmpfs(sandbox.Dir(t)+"/pvc-1"), f.target)
	request := node.UnusedRequest{Volume: volumeID, Filesystems: f.loosen(target), Borrowed: true, DirName: "pvc-1"}
	stray := f.bind(f.target, sandbox.Dir(t))
	f.unmount(f.target)
	f.wantBusy(f.CheckUnused(t.Context(), request), stray)
	f.unmount(stray)
	must(t, f.CheckUnused(t.Context(), request))
}
