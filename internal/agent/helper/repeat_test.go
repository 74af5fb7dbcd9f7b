package helper

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/belay-storage/belay/internal/agent/points"
)

// dieUntil ends its helper unless a file exists, and makes that file if it can.
var dieUntil = define("die", func(_ *points.Host, _ context.Context, path string) (int, error) {
	if _, err := os.Stat(path); err != nil {
		_ = os.WriteFile(path, nil, 0o600)
		os.Exit(1)
	}
	return os.Getpid(), nil
})

func TestCallThatChangesNothingOutlivesItsHelper(t *testing.T) {
	f := newFixture(t)
	first, to := f.pid(), route{client: f.Client, repeat: true}
	if pid, err := dieUntil.ask(t.Context(), to, f.root+"/once"); err != nil || pid == first {
		t.Fatalf("process %d answered (%v), and the first was %d", pid, err, first)
	}
	if _, err := dieUntil.ask(t.Context(), to, f.root+"/never/made"); !errors.Is(err, errDied) {
		t.Fatal(err)
	}
}
