package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

func TestEveryHelpHasAnExample(t *testing.T) {
	t.Parallel()
	var seen []string
	walk(harness.New(t), nil, func(command, help string, _ bool) {
		seen = append(seen, command)
		_, examples, _ := strings.Cut(help, "\nExamples:\n")
		if examples, _, _ = strings.Cut(examples, "Flags:\n"); !strings.Contains(examples, "belay "+command) {
			t.Errorf("belay %s --help has no example", command)
		}
	})
	if !slices.Contains(seen, "completion bash") {
		t.Errorf("the help leads only to %q", seen)
	}
}
