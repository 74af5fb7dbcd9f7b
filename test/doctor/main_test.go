package doctor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

// The main thread's namespace is "the host's", so no test may unshare on it.
func init() { runtime.LockOSThread() }

// fstab is the file that the sandbox shows at /etc/fstab, if the machine has one to cover.
var fstab *os.File

func TestMain(m *testing.M) {
	harness.Enter()
	own, err := os.OpenFile(filepath.Join(os.TempDir(), "fstab"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err == nil {
		if err = unix.Mount(own.Name(), "/etc/fstab", "", unix.MS_BIND, ""); err == nil {
			fstab = own
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err = errors.Join(err, unix.Mount("tmpfs", "/run", "tmpfs", 0, "")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// host has a private tmpfs for its Dir. Tests run one at a time, since each new
// namespace would hold the others' mounts.
type host struct {
	*harness.Host
	t *testing.T
}

func newHost(t *testing.T) *host {
	h := &host{harness.New(t), t}
	h.Must(unix.Mount("os-disk", h.Dir, "tmpfs", 0, ""))
	h.set("", unix.MS_PRIVATE)
	t.Cleanup(func() { _ = unix.Unmount(h.Dir, unix.MNT_DETACH) })
	return h
}

func newSharedHost(t *testing.T) *host {
	h := newHost(t)
	h.set("", unix.MS_SHARED)
	return h
}

func (h *host) at(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(h.Dir, name)
}

func (h *host) mkdir(name string) string {
	h.Must(os.MkdirAll(h.at(name), 0o755))
	return h.at(name)
}

func (h *host) set(name string, flags uintptr) { h.Must(unix.Mount("", h.at(name), "", flags, "")) }

func (h *host) bind(from, to string, flags uintptr) {
	h.Must(unix.Mount(h.mkdir(from), h.mkdir(to), "", unix.MS_BIND|flags, ""))
}

// disk mounts a new filesystem with a canary on it.
func (h *host) disk(name string) string {
	h.t.Helper()
	h.Must(unix.Mount("disk", h.mkdir(name), "tmpfs", 0, ""))
	h.Write(h.at(name)+"/canary", "alive")
	return h.at(name)
}

func (h *host) unmount(name string) {
	h.t.Helper()
	sandbox.Eventually(h.t, func() error { return unix.Unmount(h.at(name), 0) })
}

func (h *host) wantCanary(dir string) { h.t.Helper(); h.WantFile(h.at(dir)+"/canary", "alive") }

func (h *host) wantAbsent(name string) {
	h.t.Helper()
	if _, err := os.Lstat(h.at(name)); !errors.Is(err, fs.ErrNotExist) {
		h.t.Fatalf("%s should not exist: %v", name, err)
	}
}

func (h *host) table() mounts.Table {
	table, err := mounts.Read()
	h.Must(err)
	return table.Under(h.Dir)
}

func (h *host) inFstab(name, options string) {
	if fstab == nil {
		h.t.Skip("there is no /etc/fstab to cover")
	}
	_, err := fmt.Fprintf(fstab, "/dev/md0 %s ext4 %s 0 2\n", strings.ReplaceAll(h.at(name), " ", `\040`), options)
	h.Must(err)
	h.t.Cleanup(func() { h.Must(fstab.Truncate(0)) })
}

func (h *host) inUnit(name string, enabled bool) string {
	unit := strings.ReplaceAll(h.at(name)[1:], "/", "-") + ".mount"
	file := h.Write("/run/systemd/system/"+unit, "[Mount]\nWhat=/dev/md1\nWhere="+h.at(name)+"\n")
	h.t.Cleanup(func() { h.Must(os.Remove(file)) })
	if enabled {
		h.Must(os.Symlink(file, h.mkdir("/run/systemd/system/local-fs.target.wants")+"/"+unit))
	}
	return unit
}

// apart runs fn on a thread in a mount namespace of its own with the given
// propagation, where the processes that it starts are too.
func (h *host) apart(propagation uintptr, fn func()) {
	h.t.Helper()
	done, finished := make(chan struct{}), make(chan struct{})
	h.t.Cleanup(func() { close(finished) })
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		defer func() { <-finished }()
		defer close(done)
		home, err := os.Open("/proc/thread-self/ns/mnt")
		h.Must(err)
		defer home.Close()
		h.Must(unix.Unshare(unix.CLONE_NEWNS))
		// The thread stays, since children die with it, but is no member.
		defer func() { h.Must(unix.Setns(int(home.Fd()), unix.CLONE_NEWNS)) }()
		if propagation != 0 {
			h.set("/", unix.MS_REC|propagation)
		}
		fn()
	}()
	if <-done; h.t.Failed() {
		h.t.FailNow()
	}
}

func (h *host) sleeper(dir string) *harness.Process {
	cmd := exec.Command("sleep", "600")
	cmd.Dir = dir
	return h.Launch(cmd)
}

// container starts a process in a new mount namespace, after setUp has run there.
func (h *host) container(propagation uintptr, setUp func()) (pid string) {
	h.apart(propagation, func() {
		setUp()
		pid = fmt.Sprint(h.sleeper("/").PID())
	})
	return pid
}

// findings runs the doctor, and wants its status to agree with what it printed.
func (h *host) findings(args ...string) []finding.Finding {
	h.t.Helper()
	result := h.Run(append([]string{"doctor", "-o", "json"}, args...)...)
	var report struct{ Findings []finding.Finding }
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || report.Findings == nil {
		h.t.Fatalf("no list of findings (%v): %s", err, result)
	}
	result.Want(min(len(report.Findings), 1))
	// The machine's own mounts are in the sandbox too.
	return slices.DeleteFunc(report.Findings, func(f finding.Finding) bool { return !strings.HasPrefix(f.Path, h.Dir) })
}

// wantFindings takes exactly these, each as "code path-in-Dir: part of its message or fix".
func (h *host) wantFindings(got []finding.Finding, want ...string) {
	h.t.Helper()
	for _, text := range want {
		head, part, _ := strings.Cut(text, ": ")
		code, name, _ := strings.Cut(head, " ")
		if !slices.ContainsFunc(got, func(f finding.Finding) bool {
			return f.Code == code && f.Path == h.at(name) && f.Fix != "" && strings.Contains(f.Message+f.Fix, part)
		}) {
			h.t.Fatalf("want %q among %+v", text, got)
		}
	}
	if len(got) != len(want) {
		h.t.Fatalf("want only %q, got %+v", want, got)
	}
}

// pod has the volume v at dir, and mounts it at Dir/in with those fields.
func (h *host) pod(name, source, fields string) string {
	return strings.ReplaceAll(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {volumes: [{name: v, %s}],
  containers: [{name: c, volumeMounts: [{name: v, mountPath: $DIR/in, %s}]}]}}
`, name, source, fields), "$DIR", h.Dir)
}

func hostPath(name string) string {
	return "hostPath: {type: DirectoryOrCreate, path: '$DIR/" + name + "'}"
}

// waiting applies a manifest, and returns once belay has given its reason to wait.
func (h *host) waiting(manifest string, reason ...string) *harness.Process {
	h.t.Helper()
	apply := h.Feed(manifest, "apply", "-f", "-")
	apply.Await(reason...)
	return apply
}

func (h *host) refuses(manifest string, reason ...string) {
	h.t.Helper()
	h.Feed(manifest, "apply", "-f", "-", "--timeout", "20s").Wait().Want(1, reason...)
}
