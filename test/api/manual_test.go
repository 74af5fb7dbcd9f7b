package api

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { harness.Main(m) }

// manual is docs/api.md, with a belay to try it on.
type manual struct {
	*harness.Host
	text string
	// examples has a command and its output each. The first defines the function api.
	examples [][2]string
}

func openManual(t *testing.T) manual {
	sandbox.NeedPrograms(t, "curl")
	t.Parallel()
	text, err := os.ReadFile(filepath.Join(harness.Module(), "docs/api.md"))
	m := manual{Host: harness.New(t), text: string(text)}
	m.Must(err)
	for _, block := range matches("(?s)```console(\n.*?)```", m.text) {
		for _, example := range strings.Split(block, "\n# ")[1:] {
			command, output, _ := strings.Cut(example, "\n")
			m.examples = append(m.examples, [2]string{command, strings.TrimSpace(output)})
		}
	}
	m.Serve("--node", "a")
	return m
}

func matches(pattern, text string) (groups []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

func (m manual) run(command string) string {
	cmd := exec.Command("sh", "-c", m.examples[0][0]+"\n"+command)
	cmd.Dir, cmd.Env = harness.Module(), m.Command().Env
	result := m.Launch(cmd).Wait()
	return strings.TrimSpace(strings.ReplaceAll(result.Stdout+result.Stderr, m.Root, layout.DefaultRoot))
}

func TestExamplesPrintWhatTheManualShows(t *testing.T) {
	m := openManual(t)
	for _, example := range m.examples {
		want := regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(example[1]), "…", ".*") + "$")
		if got := m.run(example[0]); !want.MatchString(got) {
			t.Errorf("# %s\n%s\nbut the manual shows\n%s", example[0], got, example[1])
		}
	}
	sandbox.Eventually(t, m.Leftovers)
}

func TestEveryRouteIsInTheManualWithAnExample(t *testing.T) {
	m := openManual(t)
	// The refusal of an unknown route lists those that exist.
	served := matches(`([A-Z]+ /v1/[\w/-]+)`, m.run("api nothing"))
	listed := matches("(?m)^\\| `([A-Z]+ /v1/[^`]+)`", m.text)
	slices.Sort(served)
	if slices.Sort(listed); len(served) == 0 || !slices.Equal(served, listed) {
		t.Fatalf("belay serves\n%q\nand the manual lists\n%q", served, listed)
	}
	shown := matches(`(?m)^# api '?([\w/-]+)`, m.text)
	for _, route := range served {
		method, path, _ := strings.Cut(route, " /v1/")
		if !slices.Contains(shown, path) {
			t.Errorf("%s has no example", route)
		}
		taken := matches(`this route takes ([\w, ]+)`, m.run("api '"+path+"?nothing' -X "+method))[0]
		for parameter := range strings.SplitSeq(taken, ", ") {
			if parameter != "none" && !strings.Contains(m.text, "`"+parameter+"`") {
				t.Errorf("the parameter %s of %s is not in the manual", parameter, route)
			}
		}
	}
}
