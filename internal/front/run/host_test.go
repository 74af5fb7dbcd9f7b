package run_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/sandbox"
)

var binary string

func TestMain(m *testing.M) {
	sandbox.Enter()
	binary = filepath.Join(os.TempDir(), "belay")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "../../../cmd/belay").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "build belay: %v\n%s", err, out)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// host is a directory with a root in it. Commands start there, so that relative
// paths in them stay inside it.
type host struct {
	*testing.T
	dir, root string
}

func newHost(t *testing.T) *host {
	dir := sandbox.Dir(t)
	return &host{t, dir, filepath.Join(dir, "root")}
}

func (h *host) path(name string) string { return filepath.Join(h.dir, name) }

func (h *host) mkdir(name string) string {
	must(h.T, os.MkdirAll(h.path(name), 0o755))
	return h.path(name)
}

func (h *host) tmpfs(name string) {
	must(h.T, unix.Mount("test", h.mkdir(name), "tmpfs", 0, ""))
}

// share makes the directory a shared mount, as / is under systemd.
func (h *host) share() {
	must(h.T, unix.Mount(h.dir, h.dir, "", unix.MS_BIND, ""))
	must(h.T, unix.Mount("", h.dir, "", unix.MS_SHARED, ""))
}

func (h *host) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(h.Context(), 3*time.Minute)
	h.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir, cmd.WaitDelay = h.dir, 10*time.Second
	cmd.Env = append(cmd.Environ(), "BELAY_ROOT="+h.root)
	// The terminal that the tests were started from must play no part.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// finish runs a command, wants a status, and returns its two outputs.
func (h *host) finish(cmd *exec.Cmd, status int) (stdout, stderr string) {
	h.Helper()
	var out, messages strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &messages
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		h.Fatalf("%q: %v, want status %d\n%s%s", cmd.Args[1:], err, status, &out, &messages)
	}
	return out.String(), messages.String()
}

func (h *host) belay(args ...string) string {
	h.Helper()
	stdout, _ := h.finish(h.command(args...), 0)
	return stdout
}

// sh returns the arguments that run a script with some flags.
func sh(flags, script string) []string {
	return append(strings.Fields("run "+flags), "--", "sh", "-ec", script)
}

func (h *host) expect(flags, script, want string) {
	h.Helper()
	if got := h.belay(sh(flags, script)...); got != want {
		h.Fatalf("%s printed %q, want %q", script, got, want)
	}
}

func (h *host) refuses(flags, want string) {
	h.Helper()
	if stdout, stderr := h.finish(h.command(sh(flags, "echo started")...), 1); stdout != "" || !strings.Contains(stderr, want) {
		h.Fatalf("run %s printed %q and %q, want %q", flags, stdout, stderr, want)
	}
}

// apply applies a manifest, in which $DIR is the host's directory.
func (h *host) apply(manifest string, flags ...string) {
	h.Helper()
	cmd := h.command(append([]string{"apply", "-f", "-"}, flags...)...)
	cmd.Stdin = strings.NewReader(strings.ReplaceAll(manifest, "$DIR", h.dir))
	h.finish(cmd, 0)
}

func pod(name, spec string) string {
	return "{apiVersion: v1, kind: Pod, metadata: {name: " + name + "}, spec: {" + spec + "}}\n"
}

// points returns the mounts of volumes in a table, in any view of the root.
func (h *host) points(table mounts.Table, err error) []string {
	must(h.T, err)
	var paths []string
	for _, m := range table.Under(h.dir) {
		if strings.Contains(m.Path, "/workloads/") || strings.Contains(m.Path, "/staging/") {
			paths = append(paths, m.Path)
		}
	}
	return paths
}

func (h *host) released() error {
	if points, workloads := h.points(mounts.Read()), h.belay("get", "workloads"); len(points) > 0 || workloads != "" {
		return fmt.Errorf("not released: %q\n%s", points, workloads)
	}
	return nil
}

// running is a command that a test talks to, a line at a time.
type running struct {
	*exec.Cmd
	t      *testing.T
	stdin  io.WriteCloser
	output *bufio.Reader
}

// start uses pipes of its own, since Wait would close exec's while processes
// that outlive the command still use them.
func (h *host) start(args ...string) *running {
	stdin, feed, err := os.Pipe()
	must(h.T, err)
	defer stdin.Close()
	output, stdout, err := os.Pipe()
	must(h.T, err)
	defer stdout.Close()
	must(h.T, output.SetDeadline(time.Now().Add(3*time.Minute)))
	cmd := h.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stdout
	must(h.T, cmd.Start())
	h.Cleanup(func() {
		feed.Close()
		_ = cmd.Wait()
		output.Close()
	})
	return &running{cmd, h.T, feed, bufio.NewReader(output)}
}

// await reads up to a line with some text in it, and returns what follows that.
func (r *running) await(text string) string {
	r.t.Helper()
	var seen string
	for {
		line, err := r.output.ReadString('\n')
		if _, rest, ok := strings.Cut(line, text); ok {
			return strings.TrimSpace(rest)
		}
		if seen += line; err != nil {
			r.t.Fatalf("no %q before %v:\n%s", text, err, seen)
		}
	}
}

// pid reads the line of a script's "echo pid=$$".
func (r *running) pid() int {
	r.t.Helper()
	pid, err := strconv.Atoi(r.await("pid="))
	must(r.t, err)
	return pid
}

func (r *running) exits(status int) {
	r.t.Helper()
	if err := r.Wait(); r.ProcessState.ExitCode() != status {
		r.stdin.Close()
		rest, _ := io.ReadAll(r.output)
		r.t.Fatalf("%v, want status %d\n%s", err, status, rest)
	}
}

func (h *host) serve() *running {
	server := h.start("serve", "--log-level", "error")
	sandbox.Eventually(h.T, func() error {
		_, err := os.Stat(filepath.Join(h.root, "belay.sock"))
		return err
	})
	return server
}
