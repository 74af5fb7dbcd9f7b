//go:build system

package docker

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

const image = "localhost/busybox"

// coverHost hides, in the sandbox, the places that the engines write to whatever they are told.
var coverHost = sync.OnceValue(func() error {
	for _, dir := range []string{"/run", "/dev/shm", "/etc/docker", "/etc/cni", "/var/lib", "/opt"} {
		if strings.HasPrefix(os.TempDir(), dir+"/") || strings.HasPrefix(harness.Module(), dir+"/") {
			continue
		}
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
})

// engine is Docker or Podman, with a belay of its own.
type engine struct {
	*host
	command []string
	cgroup  string
}

func newEngine(t *testing.T, programs ...string) *engine {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, append(programs, "runc", "busybox", "mkfs.ext4")...)
	t.Parallel()
	e := &engine{host: newHost(t)}
	e.cgroup = "/belay-test-" + filepath.Base(e.Dir)
	e.Must(coverHost())
	// As under systemd, the engine's own mounts propagate.
	e.Must(unix.Mount(e.Dir, e.Dir, "", unix.MS_BIND, ""))
	e.Must(unix.Mount("", e.Dir, "", unix.MS_SHARED, ""))
	t.Cleanup(e.removeCgroups)
	return e
}

// removeCgroups is needed because cgroups outlive namespaces.
func (e *engine) removeCgroups() {
	tops, _ := filepath.Glob("/sys/fs/cgroup/*" + e.cgroup)
	var dirs []string
	for _, top := range append(tops, "/sys/fs/cgroup"+e.cgroup) {
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	for _, dir := range slices.Backward(dirs) {
		_ = unix.Rmdir(dir)
	}
}

func (e *engine) start(args ...string) *harness.Process {
	e.t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = e.Dir, slices.Concat(os.Environ(), e.Env)
	return e.Launch(cmd)
}

// try takes the words of a command, and then arguments that have spaces.
func (e *engine) try(line string, rest ...string) harness.Result {
	e.t.Helper()
	words := strings.Fields(line)
	if words[0] == "run" || words[0] == "create" {
		words = slices.Insert(words, 1, "--network", "none", "--cgroup-parent", e.cgroup, "--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024")
	}
	return e.start(slices.Concat(e.command, words, rest)...).Wait()
}

func (e *engine) do(line string, rest ...string) string {
	e.t.Helper()
	return strings.TrimSpace(e.try(line, rest...).Want(0).Stdout)
}

// importImage makes an image of busybox, with a file in /seeded.
func (e *engine) importImage() {
	e.Write("image/seeded/file", "from the image")
	busybox, _ := exec.LookPath("busybox")
	e.start("sh", "-ec", `mkdir image/bin image/data; cp "$0" image/bin; for a in sh cat sleep df true; do ln -s busybox image/bin/$a; done; tar -C image -cf image.tar .`,
		busybox).Wait().Want(0)
	e.do("import image.tar " + image)
}

// program prefers Debian's client, which is the daemon's own version.
func program(name string) string {
	path, _ := exec.LookPath("/usr/bin/" + name)
	return cmp.Or(path, name)
}
