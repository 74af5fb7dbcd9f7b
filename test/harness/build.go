// Package harness runs the real belay binary for tests: it builds it, gives each
// test a root of its own, and inspects what belay did there.
package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/sandbox"
)

// These carry the outcome of the build into the sandbox.
const (
	builtVar  = "BELAY_HARNESS_BUILT"
	moduleVar = "BELAY_HARNESS_MODULE"
)

// Main builds belay, runs the tests in the sandbox, and exits. Call it from TestMain.
func Main(m *testing.M) {
	Enter()
	os.Exit(m.Run())
}

// Enter is the first half of Main, for a TestMain with more to do. It returns
// only inside the sandbox, with belay first on PATH.
func Enter() {
	if os.Getenv(builtVar) == "" {
		check(build()) // the sandbox has no network to fetch modules from
	}
	sandbox.Enter()
	check(install())
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		os.Exit(1)
	}
}

// Binary is the path of belay, built as packaging/build does, and with the tag faults.
// It has the race detector if the tests have.
func Binary() string { return filepath.Join(os.TempDir(), "bin", "belay") }

// Module is the top directory of the source tree.
func Module() string { return os.Getenv(moduleVar) }

// build keeps one binary for each source tree and set of flags, since Go does
// not link again what it finds up to date.
func build() error {
	out, err := exec.Command("go", "env", "GOMOD", "GOCACHE").Output()
	if err != nil {
		return fmt.Errorf("go env: %w", err)
	}
	goMod, cache, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
	module := filepath.Dir(goMod)
	race, cgo := "-race=false", "CGO_ENABLED=0"
	if sandbox.RaceDetector() {
		race, cgo = "-race", "CGO_ENABLED=1"
	}
	built := filepath.Join(cache, "belay-harness", layout.Hash(module, os.Getenv("GOFLAGS"), race), "belay")
	if err := os.MkdirAll(filepath.Dir(built), 0o755); err != nil {
		return err
	}
	lock, err := lockBuild(built)
	if err != nil {
		return err
	}
	defer lock.Close()
	cmd := exec.Command("go", "build", "-buildvcs=false", "-tags=faults,grpcnotrace", race, "-o", built, "./cmd/belay")
	cmd.Dir, cmd.Env = module, append(os.Environ(), cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build belay: %w\n%s", err, out)
	}
	if err := os.Setenv(moduleVar, module); err != nil {
		return err
	}
	return os.Setenv(builtVar, built)
}

// install takes a copy, which another package's build cannot replace.
func install() error {
	built := os.Getenv(builtVar)
	lock, err := lockBuild(built)
	if err != nil {
		return err
	}
	defer lock.Close()
	program, err := os.ReadFile(built)
	if err != nil {
		return err
	}
	bin := filepath.Dir(Binary())
	if err := os.MkdirAll(bin, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(Binary(), program, 0o755); err != nil {
		return err
	}
	return os.Setenv("PATH", bin+":"+os.Getenv("PATH"))
}

func lockBuild(built string) (*os.File, error) {
	dir, err := os.Open(filepath.Dir(built))
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		dir.Close()
		return nil, fmt.Errorf("lock %s: %w", dir.Name(), err)
	}
	return dir, nil
}

// dependOnSource lists the source directories. `go test` reuses a result until
// something that a test itself read has changed, and cannot see into the build.
var dependOnSource = sync.OnceFunc(func() {
	_ = filepath.WalkDir(Module(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != Module() && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return nil
	})
})
