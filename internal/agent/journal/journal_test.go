package journal_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/internal/agent/journal"
)

func load(t *testing.T, path string, readOnly bool) journal.Loaded {
	t.Helper()
	j, loaded, err := journal.Open(path, readOnly)
	if err != nil {
		t.Fatal(err)
	}
	if err := j.Close(); err != nil {
		t.Fatal(err)
	}
	return loaded
}

const fixture = "testdata/format1.db"

func TestReadsFormat1(t *testing.T) {
	want := journal.Loaded{Records: map[string][]byte{"a": []byte("canary"), "b": []byte("second")}}
	if got := load(t, fixture, true); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	if n, err := journal.Count(fixture); n != 2 || err != nil {
		t.Errorf("counted %d, %v", n, err)
	}
}

// damagedCopy has a bad record a, and a good record b.
func damagedCopy(t *testing.T) string {
	file, err := os.ReadFile(fixture)
	path := filepath.Join(t.TempDir(), "journal.db")
	if err := errors.Join(err, os.WriteFile(path, bytes.ReplaceAll(file, []byte("canary"), []byte("canard")), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestKillAtAnySyncLosesNoAcknowledgedRecord(t *testing.T) {
	writer := filepath.Join(t.TempDir(), "writer")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-tags", "faults", "-o", writer, "./testdata/writer").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for name, prepare := range map[string]func(*testing.T) string{
		"missing": func(t *testing.T) string { return filepath.Join(t.TempDir(), "journal.db") },
		"damaged": damagedCopy,
	} {
		kills := 0
		for ; ; kills++ {
			path := prepare(t)
			cmd := exec.Command(writer, path)
			cmd.Env = append(os.Environ(), fmt.Sprint("BELAY_FAULT=any:", kills+1))
			acknowledged, err := cmd.Output()
			if err == nil {
				break
			}
			if cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
				t.Fatal(err)
			}
			loaded := load(t, path, false)
			a, b := loaded.Records["a"], loaded.Records["b"]
			switch {
			case a == nil && len(acknowledged) == 0 && (name == "missing" || string(b) == "second"):
			case len(a) != 1 || !bytes.Equal(a, b) || int(a[0]) < len(acknowledged) || loaded.Damage != "":
				t.Errorf("%s, kill %d after %d commits: %+v", name, kills+1, len(acknowledged), loaded)
			}
		}
		if kills < 8 {
			t.Errorf("%s: only %d fault points were reached", name, kills)
		}
	}
}
