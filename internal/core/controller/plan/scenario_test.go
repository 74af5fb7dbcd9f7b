package plan

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the transcripts in testdata; read the difference before you commit it")

// TestScenarios plays each file in testdata, whose README describes the language,
// and compares what the planner does with the transcript in the file.
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("there are no scenarios: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			t.Parallel()
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			got := play(t, string(want))
			if !*update {
				compare(t, file, got, string(want))
			} else if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		})
	}
}

// play returns a script with the transcripts that its commands give now.
func play(t *testing.T, script string) string {
	var (
		played strings.Builder
		w      *world
	)
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, indent) {
			continue
		}
		played.WriteString(line)
		switch word, command, _ := strings.Cut(strings.TrimSpace(line), " "); {
		case word == "" || word == "#":
		case word == "==":
			w = newWorld(t, command)
		case word == "given" && w != nil:
			w.run(command)
		case word == "when" && w != nil:
			played.WriteString(w.run(command))
		default:
			t.Fatalf("cannot play %q", line)
		}
	}
	return played.String()
}

func compare(t *testing.T, file, got, want string) {
	gotLines, wantLines := strings.Split(got, "\n"), strings.Split(want, "\n")
	for i := range max(len(gotLines), len(wantLines)) {
		if i >= len(gotLines) || i >= len(wantLines) || gotLines[i] != wantLines[i] {
			t.Fatalf("%s:%d: the planner gives\n%s\n\nand the file has\n%s", file, i+1,
				strings.Join(gotLines[i:min(i+6, len(gotLines))], "\n"), strings.Join(wantLines[i:min(i+6, len(wantLines))], "\n"))
		}
	}
}
