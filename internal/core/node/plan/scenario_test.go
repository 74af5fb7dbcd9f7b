package plan_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

var update = flag.Bool("update", false, "rewrite the transcripts in testdata; read the difference before you commit it")

const indent = "    "

// Each section of a file in testdata is one scenario, of one volume on one node.
// A line that starts with # is a comment, and any other line at the margin is a
// command; world.run lists them. The indented lines after a command are what it
// must print: the steps taken, and then the record, the next steps and each
// workload's status, wherever those changed.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no scenarios: %v", err)
	}
	for _, path := range paths {
		archive, err := txtar.ParseFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for i, scenario := range archive.Files {
			t.Run(filepath.Base(path)+"/"+scenario.Name, func(t *testing.T) {
				got := play(t, string(scenario.Data))
				if *update {
					archive.Files[i].Data = got
				} else if difference := diff.Diff("want", scenario.Data, "got", got); difference != nil {
					t.Errorf("%s", difference)
				}
			})
		}
		if *update {
			if err := os.WriteFile(path, txtar.Format(archive), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func play(t *testing.T, script string) []byte {
	w := newWorld(t)
	shown := w.describe()
	var transcript []byte
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, indent) {
			continue
		}
		transcript = append(transcript, line...)
		words := strings.Fields(line)
		if len(words) == 0 || words[0] == "#" {
			continue
		}
		w.said = nil
		w.run(words[0], words[1:])
		w.decide()
		state := w.describe()
		for _, each := range state {
			if !slices.Contains(shown, each) {
				w.say("%s", each)
			}
		}
		shown = state
		for _, each := range w.said {
			transcript = append(transcript, indent+w.withNames(each)+"\n"...)
		}
	}
	return transcript
}

// describe spells out the record and the decision.
func (w *world) describe() []string {
	next := "nothing"
	if len(w.decision.Steps) > 0 {
		var steps []string
		for _, step := range w.decision.Steps {
			steps = append(steps, stepName(step))
		}
		next = strings.Join(steps, ", ") + when(w.decision.SaveFirst, ", once the record is saved")
	}
	lines := []string{"record: " + describeRecord(w.record), "next: " + next}
	for _, p := range w.decision.Progress {
		line := fmt.Sprintf("%s: %s%s", p.Workload.Name, p.Step, when(p.Reason != "", ": "+p.Reason))
		lines = append(lines, line+when(p.Path != "", " at "+p.Path)+when(!p.NeedsRestart.IsZero(), " (needs a restart)"))
		if g := p.Growth; g != nil {
			lines = append(lines, fmt.Sprintf("%s: growth to %d is %s", p.Workload.Name, g.Size, g.State))
		}
		for _, subPath := range sortedKeys(p.SubPaths) {
			lines = append(lines, fmt.Sprintf("%s: subPath %s at %s", p.Workload.Name, subPath, p.SubPaths[subPath]))
		}
	}
	for _, name := range sortedKeys(w.assignments) {
		if plan.Released(w.assignments[name], w.decision.Progress) {
			lines = append(lines, "the controller is told that "+name+" is released")
		}
		if plan.Left(w.assignments[name], w.decision.Progress) != nil {
			lines = append(lines, "the use is taken out of the assignment of "+name)
		}
	}
	if w.node.Reporting() && plan.HoldAgrees(w.desired(), w.record, w.observed) {
		lines = append(lines, "the node says that it has stated its holds")
	}
	for _, problem := range w.decision.Problems {
		lines = append(lines, "problem: "+problem)
	}
	return lines
}

func describeRecord(r *plan.Record) string {
	if r == nil {
		return "none"
	}
	text := when(!r.Identified(), "unidentified, ") + "stage " + string(cmp.Or(r.Stage, "absent")) + when(r.Dead, " (dead)")
	text += when(r.Size > 0, fmt.Sprint(", size ", r.Size))
	for _, t := range r.Targets {
		text += fmt.Sprintf(", %s %s%s%s", t.ID, cmp.Or(t.Phase, "absent"), when(t.Final, " (final)"), when(t.Mount == plan.Bare, " (bare)"))
	}
	return text
}

func stepName(step plan.Step) string { return strings.TrimSpace(string(step.Kind) + " " + step.Target) }

// withNames puts names in place of hashes.
func (w *world) withNames(text string) string {
	text = strings.ReplaceAll(text, w.source.ID(), "vol")
	for _, name := range []string{"db", "web", "logs"} {
		text = strings.NewReplacer(targetOf(name), name, layout.Hash(name), name).Replace(text)
	}
	return text
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func TestUnknownStepChangesNothing(t *testing.T) {
	record := &plan.Record{Stage: plan.Undoing}
	if next := plan.Apply(record, plan.Step{Kind: "ready"}, plan.Outcome{Began: record}, now); next != record || record.Stage != plan.Undoing {
		t.Errorf("the record became %+v", next)
	}
}

func TestMarkerOfNewerFormatIsRefused(t *testing.T) {
	_, err := plan.ReadMarker([]byte(`{"format":2}`), layout.Point{Volume: "v"}, "/root")
	if err == nil || !strings.Contains(err.Error(), "/root/staging/v/volume.json has format 2") {
		t.Errorf("got %v", err)
	}
}
