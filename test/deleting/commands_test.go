package deleting

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/cli"
	"github.com/belay-storage/belay/internal/linux/worker"
	"github.com/belay-storage/belay/internal/tools/gc"
	"github.com/belay-storage/belay/test/sandbox"
	tt "github.com/belay-storage/belay/test/treetest"
)

func TestMain(m *testing.M) {
	worker.Main()
	if os.Args[0] == "belay" {
		os.Exit(cli.Main())
	}
	tt.Main(m)
}

func belay(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	tt.Must(t, err)
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Args[0] = "belay"
	return cmd
}

// expect runs a command, and wants its status and these parts of what it prints.
func expect(t *testing.T, cmd *exec.Cmd, status int, parts ...string) (stdout []byte) {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, _ = cmd.Output()
	all := string(stdout) + stderr.String()
	ok := cmd.ProcessState.ExitCode() == status && (len(parts) > 0 || all == "")
	for _, part := range parts {
		ok = ok && strings.Contains(all, part)
	}
	if !ok {
		t.Fatalf("%q: %v, having printed:\n%s\nwant status %d and %q", cmd.Args, cmd.ProcessState, all, status, parts)
	}
	return stdout
}

func TestRmDropsIntoScripts(t *testing.T) {
	tt.Enter(t, "a/file", "b", "-c/file")
	expect(t, belay(t, "rm", "-rf", "a", "missing", "b"), 0)
	expect(t, belay(t, "rm", "-Rf", "--one-file-system", "--", "-c"), 0)
	expect(t, belay(t, "rm", "-f"), 0)
	expect(t, belay(t, "rm", "missing"), 0, "missing does not exist")
	tt.Only(t, ".")
}

func TestWrongUsageChangesNothing(t *testing.T) {
	tt.Enter(t, "dir/job/canary")
	expect(t, belay(t, "rm", "-rf", "dir", ""), 2, "refusing")
	for line, want := range map[string]string{
		"rm":                                    "needs a PATH",
		"rm dir .":                              "refusing",
		"rm dir/job/..":                         "refusing",
		"gc dir":                                "needs --older-than",
		"gc --older-than 0s":                    "one DIR",
		"gc dir --older-than 7":                 "with its unit",
		"gc dir --older-than=-1h":               "with its unit",
		"gc dir --older-than 0s --min-free 0%":  "more than zero",
		"gc dir --older-than 0s --every 0s":     "more than zero",
		"gc dir --older-than 0s --keep [":       "not a pattern",
		"gc dir --older-than 0s --keep a*[":     "not a pattern",
		"gc dir --older-than 0s --keep dir/job": "not a pattern",
	} {
		expect(t, belay(t, strings.Fields(line)...), 2, want)
	}
	tt.Intact(t, "dir/job/canary")
}

func TestRmSaysWhatItKeptAndGoesOn(t *testing.T) {
	tt.Enter(t, "tree/volume/", "tree/junk", "next/junk", "data/canary")
	tt.Bind(t, "data", "tree/volume")
	expect(t, belay(t, "rm", "--dry-run", "tree"), 1, "would remove 1 files", "kept tree/volume")
	expect(t, belay(t, "rm", "--dry-run", "--unmount", "tree"), 0, "would unmount tree/volume")
	tt.Intact(t, "tree/junk", "tree/volume/canary")

	var report struct{ Items []gc.Removal }
	tt.Must(t, json.Unmarshal(expect(t, belay(t, "rm", "-o", "json", "tree", "next"), 1, `"mounted"`), &report))
	if len(report.Items) != 2 || report.Items[0].Kept[0].Path != "tree/volume" || report.Items[1].Files != 1 {
		t.Errorf("got %+v", report)
	}
	tt.Only(t, ".", "tree/volume/canary", "data/canary")

	user := belay(t, "rm", "--unmount", "tree")
	tt.Unprivileged(user)
	expect(t, user, 1, "needs root")
	expect(t, belay(t, "rm", "--unmount", "tree"), 0, "unmounted tree/volume")
	tt.Only(t, ".", "data/canary")
}

func TestRmScanCanBeTurnedOff(t *testing.T) {
	tt.Enter(t, "tree/volume/")
	tt.Tmpfs(t, "tree/volume")
	pid, _ := tt.Container(t, "tree/volume")
	expect(t, belay(t, "rm", "-rf", "tree"), 1, fmt.Sprint("(pid ", pid, ")"))
	tt.Only(t, ".", "tree/volume/")
	expect(t, belay(t, "rm", "--no-scan", "tree"), 0)
	tt.Only(t, ".")
}

func TestRmShowsProgressOnATerminalAndErasesIt(t *testing.T) {
	tt.Enter(t, "tree/file", "pts/")
	tt.Must(t, unix.Mount("devpts", "pts", "devpts", 0, "newinstance,ptmxmode=0600"))
	screen, err := os.OpenFile("pts/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	tt.Must(t, err)
	defer screen.Close()
	tt.Must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	terminal, err := os.OpenFile("pts/0", os.O_RDWR|unix.O_NOCTTY, 0)
	tt.Must(t, err)
	cmd := belay(t, "rm", "tree")
	cmd.Stderr, cmd.Env = terminal, []string{"TERM=xterm"}
	tt.Must(t, cmd.Run())
	terminal.Close()
	shown, _ := io.ReadAll(screen) // it ends in EIO
	if !bytes.Contains(shown, []byte(" files, ")) || !bytes.HasSuffix(shown, []byte("\r\x1b[K")) {
		t.Errorf("the terminal got %q", shown)
	}
}

func TestGcPrintsWhatItFreedAndKept(t *testing.T) {
	tt.Enter(t, "dir/done/file", "dir/mounted/volume/", "dir/cache/file")
	tt.Tmpfs(t, "dir/mounted/volume", "canary")
	expect(t, belay(t, "gc", "dir", "--older-than", "1h"), 0, "freed 0B: 0 removed, 3 recent")
	expect(t, belay(t, "gc", "dir", "--older-than", "1h", "--min-free", "1Pi"), 1, "short of --min-free")

	var report gc.Report
	tt.Must(t, json.Unmarshal(expect(t, belay(t, "gc", "dir", "--older-than", "0s", "--dry-run", "-o", "json"), 1, `"dryRun"`), &report))
	if len(report.Sandboxes) != 3 || report.Freed == 0 {
		t.Errorf("got %+v", report)
	}
	user := belay(t, "gc", "dir/", "--older-than", "0s", "--keep", "ca*")
	tt.Unprivileged(user)
	expect(t, user, 1, "removed dir/done (", "kept dir/mounted/volume: ", "1 removed, 1 kept, 1 excluded", "not every process")
	tt.Only(t, "dir", "cache/file", "mounted/volume/canary")
}

func TestGcEveryKeepsRunningAndSaysEachProblemOnce(t *testing.T) {
	tt.Enter(t, "dir/mounted/volume/")
	tt.Tmpfs(t, "dir/mounted/volume")
	var out bytes.Buffer
	cmd := belay(t, "gc", "dir", "--older-than", "0s", "--every", "10ms")
	cmd.Stdout, cmd.Stderr = &out, &out
	tt.Must(t, cmd.Start())
	for range 3 {
		tt.Make(t, "job/file")
		tt.Must(t, os.Rename("job", "dir/job"))
		sandbox.Eventually(t, func() error {
			if entries, _ := os.ReadDir("dir"); len(entries) != 1 {
				return fmt.Errorf("dir holds %v", entries)
			}
			return nil
		})
	}
	tt.Must(t, cmd.Process.Signal(unix.SIGTERM))
	if err := cmd.Wait(); err != nil || strings.Count(out.String(), "kept dir/mounted/volume") != 1 {
		t.Errorf("%v, having printed:\n%s", err, &out)
	}
}

func TestKilledGcLeavesSandboxesWholeOrNameless(t *testing.T) {
	tt.Enter(t)
	var files []string
	for i := range 3000 {
		files = append(files, fmt.Sprintf("%d/%d", i%10, i))
		tt.Make(t, "dir/a/"+files[i], "dir/b/"+files[i])
	}
	cmd := belay(t, "gc", "dir", "--older-than", "0s")
	tt.Must(t, cmd.Start())
	sandbox.Eventually(t, func() error {
		if unix.Access("dir/a/0/0", unix.F_OK) == nil {
			return os.ErrExist
		}
		return nil
	})
	_ = cmd.Process.Kill() // it may have finished
	_ = cmd.Wait()
	for _, name := range []string{"dir/a", "dir/b"} {
		if unix.Access(name, unix.F_OK) == nil {
			tt.Only(t, name, files...)
		}
	}
	expect(t, belay(t, "gc", "dir", "--older-than", "1h", "--keep", "b"), 0, "freed")
	expect(t, belay(t, "rm", "-f", "dir/b"), 0)
	tt.Only(t, "dir")
}
