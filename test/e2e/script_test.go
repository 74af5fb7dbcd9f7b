package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/belay-storage/belay/test/harness"
)

// TestScripts runs each story in testdata. Each must end with nothing set up.
func TestScripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txtar")
	scripts := map[string]string{}
	for _, file := range files {
		scripts[strings.TrimSuffix(filepath.Base(file), ".txtar")] = file
	}
	if len(scripts) == 0 {
		t.Fatal("there are no scripts")
	}
	eachWay(t, scripts, func(t *testing.T, h *host, file string) {
		t.Cleanup(h.WantNothingLeft)
		testscript.Run(t, testscript.Params{
			Files: []string{file},
			// With a root given, testscript deletes nothing, and so nothing through a mount.
			WorkdirRoot: h.Dir,
			Setup: func(env *testscript.Env) error {
				env.Setenv("BELAY_ROOT", h.Root)
				return nil
			},
			Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
		})
	})
}

// exits is `exits STATUS belay ARGS...`.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	var exit *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); errors.As(err, &exit) {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if fmt.Sprint(code) != args[0] {
		ts.Fatalf("exit status %d, want %s", code, args[0])
	}
}

func TestManifestsWorkAsPeopleSaveThem(t *testing.T) {
	harness.BothWays(t, func(_ *testing.T, h *host) {
		const plain = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: web\nspec:\n  volumes:\n  - name: v\n    emptyDir: {}\n"
		const json = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": {"volumes": [{"name": "v", "emptyDir": {}}]}}`
		windows := strings.ReplaceAll(plain, "\n", "\r\n")
		h.Apply(plain)
		for name, text := range map[string]string{
			"crlf.yaml":    windows,
			"bom.yaml":     "\uFEFF" + plain,
			"utf16.yaml":   "\xff\xfe" + strings.Join(strings.Split(windows, ""), "\x00") + "\x00",
			"pod.json":     json,
			"list.json":    `{"apiVersion": "v1", "kind": "List", "items": [` + json + `]}`,
			"kubectl.yaml": strings.Replace(plain, "metadata:\n", "metadata:\n  uid: abc\n  resourceVersion: '7'\n", 1) + "status:\n  phase: Running\n",
		} {
			h.OK("apply", "-f", h.Write(name, text)).Want(0, "workload web unchanged")
		}
	})
}

func TestManifestPastALimitIsRefused(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	bomb := "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nx0: &x0 [a]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("x%d: &x%[1]d [*x%d, *x%[2]d]\n", i+1, i)
	}
	h.Run("apply", "-f", h.Write("bomb.yaml", bomb)).Want(1, "bomb.yaml", "alias")
	h.Run("apply", "-f", "/dev/zero").Want(1, "limit")
	wantAbsent(t, h.Root)
}
