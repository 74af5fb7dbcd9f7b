//go:build system

package packaging

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

// machine is a throw-away copy of this one; see testdata/boot.
type machine struct {
	*harness.Host
	t    *testing.T
	init *harness.Process
	// srv is the machine's /srv.
	srv string
}

func newMachine(t *testing.T) *machine {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "nsenter", "setpriv", "systemctl")
	t.Parallel()
	m := &machine{Host: harness.New(t), t: t}
	m.srv = filepath.Join(m.Dir, "srv")
	m.Must(os.Mkdir(m.srv, 0o755))
	return m
}

// boot starts the machine with that command as its PID 1.
func (m *machine) boot(init ...string) {
	cgroup, err := os.Open(m.newCgroup())
	m.Must(err)
	defer cgroup.Close()
	cmd := exec.Command("testdata/boot", append([]string{m.Dir, harness.Module()}, init...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWCGROUP,
		UseCgroupFD: true, CgroupFD: int(cgroup.Fd()), Setsid: true,
	}
	m.init = m.Launch(cmd)
	m.t.Cleanup(func() {
		m.init.Kill()
		if text, _ := os.ReadFile(filepath.Join(m.srv, "log")); m.t.Failed() {
			m.t.Logf("services:\n%.8000s", text)
		}
	})
	sandbox.Eventually(m.t, func() error {
		if m.init.Exited() {
			m.t.Fatal("the machine did not boot")
		}
		_, err := os.Stat(filepath.Join(m.srv, "booted"))
		return err
	})
}

func (m *machine) bootSystemd() {
	m.boot("/lib/systemd/systemd", "--unit=multi-user.target", "--log-target=null", "--show-status=no")
	m.await("systemctl is-active multi-user.target")
}

// newCgroup makes one beneath this process's, and removes it after the test.
func (m *machine) newCgroup() string {
	table, err := mounts.Read()
	m.Must(err)
	at := slices.IndexFunc(table, func(mount mounts.Mount) bool { return mount.Type == "cgroup2" })
	if at < 0 {
		sandbox.Skip(m.t, "needs cgroup2")
	}
	list, err := os.ReadFile("/proc/self/cgroup")
	m.Must(err)
	_, own, _ := strings.Cut("\n"+string(list), "\n0::")
	own, _, _ = strings.Cut(own, "\n")
	top, err := os.MkdirTemp(filepath.Join(table[at].Path, own), "belay-test-")
	m.Must(err)
	m.Must(os.Chmod(top, 0o755))
	m.t.Cleanup(func() {
		var dirs []string
		m.Must(filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return err
		}))
		for _, dir := range slices.Backward(dirs) {
			sandbox.Eventually(m.t, func() error { return os.Remove(dir) })
		}
	})
	return top
}

func (m *machine) start(script string) *harness.Process {
	m.t.Helper()
	cmd := exec.Command("nsenter", "--target", strconv.Itoa(m.init.PID()), "--mount", "--pid", "--net", "--uts", "--ipc",
		"bash", "-euo", "pipefail", "-c", "trap 'echo \"failed: $BASH_COMMAND\" >&2' ERR\n"+script)
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8"}
	return m.Launch(cmd)
}

// sh runs a script on the machine, wants it to succeed, and returns its output.
func (m *machine) sh(script string) string {
	m.t.Helper()
	return strings.TrimSpace(m.start(script).Wait().Want(0).Stdout)
}

// want wants a script to print just that.
func (m *machine) want(script, want string) {
	m.t.Helper()
	if got := m.sh(script); got != want {
		m.t.Fatalf("%s\nprints %q, want %q", script, got, want)
	}
}

// await repeats a script until it succeeds.
func (m *machine) await(script string) {
	m.t.Helper()
	m.sh("until ( " + script + " ) >/dev/null 2>&1; do sleep 0.05; done")
}

func (m *machine) write(path, text string) {
	m.t.Helper()
	m.sh(fmt.Sprintf("mkdir -p %s; cat >%s <<'END'\n%s\nEND", filepath.Dir(path), path, text))
}

// give copies a file into the machine, and returns its path there.
func (m *machine) give(path string) string {
	m.t.Helper()
	data, err := os.ReadFile(path)
	m.Must(errors.Join(err, os.WriteFile(filepath.Join(m.srv, filepath.Base(path)), data, 0o644)))
	return "/srv/" + filepath.Base(path)
}

func (m *machine) show(unit, property string) string {
	m.t.Helper()
	return m.sh("systemctl show --value -p " + property + " " + unit)
}

// doMainJob uses the belay that is installed, and leaves the workload demo ready.
func (m *machine) doMainJob(prefix string) {
	m.t.Helper()
	m.sh("test ! -e " + filepath.Join(harness.Module(), "go.mod"))
	m.want("command -v belay", prefix+"/bin/belay")
	m.sh("belay apply -f " + prefix + "/share/doc/belay/examples/quickstart.yaml")
	m.want("belay run --pod demo -- cat /mnt/demo/config/greeting", "hello from belay")
	m.sh("belay run -v notes:/mnt/notes -- sh -c 'echo kept >/mnt/notes/log'")
	m.want("belay run -v notes:/mnt/again -- cat /mnt/again/log", "kept")
	m.sh(`mountpoint "$(belay path demo data)"`)
}
