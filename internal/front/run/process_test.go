package run_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestDataOutlivesTheRunAndStaysOffTheHost(t *testing.T) {
	for _, served := range []bool{false, true} {
		h := newHost(t)
		if served {
			server := h.serve()
			defer func() {
				must(t, server.Process.Signal(unix.SIGTERM))
				server.exits(0)
			}()
		}
		h.expect("-v my.db:new/data", "echo canary > new/data/file", "")
		must(t, h.released())
		if entries, err := os.ReadDir(h.path("new/data")); err != nil || len(entries) > 0 {
			t.Fatalf("the host has %v, %v", entries, err)
		}
		h.belay("delete", "claim", "my.db")
		h.expect("-v my.db:other", "cat other/file", "canary\n")
	}
}

func TestExitStatusIsAShells(t *testing.T) {
	h := newHost(t)
	must(t, os.WriteFile(h.path("plain"), nil, 0o644))
	must(t, os.WriteFile(h.path("script"), []byte("exit 9\n"), 0o755))
	for status, command := range map[int][]string{
		7:   {"sh", "-c", "exit 7"},
		9:   {"./script"},
		126: {"./plain"},
		127: {"no-such-command"},
		137: {"sh", "-c", "kill -9 $$"},
	} {
		h.finish(h.command(append([]string{"run", "-v", "db:data"}, command...)...), status)
		must(t, h.released())
	}
}

func TestCommandHasTheCallersDescriptorsAndNoOthers(t *testing.T) {
	h := newHost(t)
	must(t, os.WriteFile(h.path("extra"), []byte("three\n"), 0o644))
	extra, err := os.Open(h.path("extra"))
	must(t, err)
	defer extra.Close()
	const script = "cat; cat /dev/fd/3; ls /proc/$$/fd; true"
	output := func(cmd *exec.Cmd) string {
		cmd.Stdin, cmd.ExtraFiles = strings.NewReader("zero\n"), []*os.File{extra}
		stdout, _ := h.finish(cmd, 0)
		return stdout
	}
	if got, want := output(h.command(sh("-v db:data", script)...)), output(exec.Command("sh", "-ec", script)); got != want {
		t.Fatalf("got %q, and without belay %q", got, want)
	}
}

func TestSignalReachesTheCommand(t *testing.T) {
	h := newHost(t)
	for _, sig := range []unix.Signal{unix.SIGTERM, unix.SIGUSR1} {
		r := h.start(sh("-v db:data", fmt.Sprintf("trap 'exit 42' %d; echo up; read x", sig))...)
		r.await("up")
		must(t, r.Process.Signal(sig))
		r.exits(42)
		must(t, h.released())
	}
}

func TestTerminalsInterruptArrivesOnce(t *testing.T) {
	h := newHost(t)
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	defer master.Close()
	must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	cmd := h.command(sh("-v db:data", `n=0; trap 'n=$((n+1)); echo got' INT; trap 'exit $n' TERM; [ -t 0 ]; echo up; while :; do :; done`)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = terminal, terminal, terminal, true
	must(t, errors.Join(cmd.Start(), terminal.Close()))
	r := &running{cmd, t, master, bufio.NewReader(master)}
	r.await("up")

	// While run is stopped, a second copy cannot merge with the terminal's.
	must(t, cmd.Process.Signal(unix.SIGSTOP))
	must(t, unix.Waitid(unix.P_PID, cmd.Process.Pid, nil, unix.WSTOPPED, nil))
	_, err = master.WriteString("\x03")
	must(t, err)
	r.await("got")
	must(t, errors.Join(cmd.Process.Signal(unix.SIGCONT), cmd.Process.Signal(unix.SIGTERM)))
	r.exits(1)
}

const unboundClaim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db}, spec: {volumeName: absent, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}"

func TestGivingUpWhileWaitingReleasesTheWorkload(t *testing.T) {
	h := newHost(t)
	h.apply(unboundClaim, "--wait=false")
	r := h.start(sh("-v db:data", "touch started")...)
	r.await("volume db")
	must(t, r.Process.Signal(unix.SIGTERM))
	r.exits(128 + int(unix.SIGTERM))
	must(t, h.released())

	h.refuses("-v db:data --timeout 2s", "timed out")
	must(t, h.released())
	if _, err := os.Stat(h.path("started")); err == nil {
		t.Fatal("the command ran")
	}
}

func TestDaemonisedChildKeepsTheVolumeAndGetsSignals(t *testing.T) {
	h := newHost(t)
	must(t, unix.Mkfifo(h.path("ready"), 0o600))
	r := h.start(sh("-v db:data", `exec 3<&0; (trap 'echo late > data/file; exit' TERM; echo > ready; read x <&3) & read x < ready; exit 5`)...)
	r.await("the command has ended")
	if workloads := h.belay("get", "workloads"); !strings.Contains(workloads, "ready") {
		t.Fatalf("while a process is left:\n%s", workloads)
	}
	must(t, r.Process.Signal(unix.SIGTERM))
	r.exits(5)
	must(t, h.released())
	h.expect("-v db:data", "cat data/file", "late\n")
}

func TestCommandOutlivesAKilledRunAndIsReleasedLater(t *testing.T) {
	h := newHost(t)
	r := h.start(sh("-v db:data", "echo up; read x; echo late > data/file")...)
	r.await("up")
	must(t, r.Process.Kill())
	r.exits(-1)
	h.belay("volume", "create", "other")
	if len(h.points(mounts.Read())) == 0 {
		t.Fatal("released while the command runs")
	}
	_, err := fmt.Fprintln(r.stdin)
	must(t, err)
	sandbox.Eventually(t, func() error {
		h.belay("volume", "create", "other")
		return h.released()
	})
	h.expect("-v db:data", "cat data/file", "late\n")
}

func TestCommandInsideARunDoesNotTakeTheRoot(t *testing.T) {
	h := newHost(t)
	for _, inner := range []string{"volume create other", "serve", "run -v db:again true"} {
		if _, stderr := h.finish(h.command(sh("-v db:data", binary+" "+inner)...), 1); !strings.Contains(stderr, "inside `belay run`") {
			t.Errorf("%s: %s", inner, stderr)
		}
	}
}
