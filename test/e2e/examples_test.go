package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

// systemExample needs more than a user namespace, and has a test of its own.
const systemExample = "postgres.yaml"

// example copies an example to the test's directory, and returns the commands in
// its comments. Its paths are moved there too, since `run` makes missing ones.
func example(t *testing.T, h *host, name string) (commands []string) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(harness.Module(), "examples", name))
	h.Must(err)
	text := strings.ReplaceAll(string(data), " /mnt/", " "+h.Dir+"/mnt/")
	h.Write("examples/"+name, text)
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, "#   belay "); ok {
			commands = append(commands, "belay "+strings.TrimSpace(rest))
		}
	}
	if len(commands) == 0 {
		t.Fatal(name, "does not say how to use it")
	}
	return commands
}

func shell(h *host, command string) *harness.Process {
	belay := h.Command()
	cmd := exec.Command("sh", "-c", "exec "+command)
	cmd.Dir, cmd.Env = belay.Dir, belay.Env
	return h.Launch(cmd)
}

func TestExamplesRunAsTheirCommentsSay(t *testing.T) {
	entries, err := os.ReadDir(filepath.Join(harness.Module(), "examples"))
	if err != nil {
		t.Fatal(err)
	}
	names := map[string]string{}
	for _, entry := range entries {
		if name := entry.Name(); filepath.Ext(name) == ".yaml" && name != systemExample {
			names[name] = name
		}
	}
	eachWay(t, names, func(t *testing.T, h *host, name string) {
		h.Driver(testdriver.Config{})
		for _, command := range example(t, h, name) {
			if r := shell(h, command).Wait().Want(0); r.Stdout == "" {
				t.Errorf("%s shows nothing", command)
			}
		}
		h.OK("delete", "-f", "examples/"+name)
		h.WantNothingLeft()
	})
}
