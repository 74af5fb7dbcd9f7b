//go:build system

package upgrade

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

// release is the last commit whose store has format 1.
const release = "c94e0ad"

// These carry the release's binary, or why there is none, into the sandbox.
const (
	releaseVar   = "BELAY_RELEASE_BUILT"
	noReleaseVar = "BELAY_RELEASE_MISSING"
)

func TestMain(m *testing.M) {
	if os.Getenv(releaseVar)+os.Getenv(noReleaseVar) == "" {
		name := releaseVar
		outcome, err := buildRelease()
		if err != nil {
			name, outcome = noReleaseVar, err.Error()
		}
		if err := os.Setenv(name, outcome); err != nil {
			panic(err)
		}
	}
	harness.Main(m)
}

// buildRelease keeps the binary in Go's cache, since its source never changes.
func buildRelease() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD", "GOCACHE").Output()
	if err != nil {
		return "", err
	}
	goMod, cache, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
	dir := filepath.Join(cache, "belay-harness", release)
	built := filepath.Join(dir, "belay")
	if _, err := os.Stat(built); err == nil {
		return built, nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	archive, unfinished := filepath.Join(dir, "source.tar"), fmt.Sprint(built, ".", os.Getpid())
	for _, step := range [][]string{
		{"git", "-C", filepath.Dir(goMod), "archive", "--output", archive, release},
		{"tar", "-xf", archive},
		{"go", "build", "-buildvcs=false", "-tags=grpcnotrace", "-o", unfinished, "./cmd/belay"},
	} {
		cmd := exec.Command(step[0], step[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w: %s", step[0], err, out)
		}
	}
	return built, os.Rename(unfinished, built)
}

func released(t *testing.T) string {
	t.Helper()
	if why := os.Getenv(noReleaseVar); why != "" {
		sandbox.Skip(t, "needs a clone with the history of "+release+": "+why)
	}
	return os.Getenv(releaseVar)
}
