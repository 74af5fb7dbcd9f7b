package sim

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/belay-storage/belay/"

// pure lists what the planners may import from outside the project. A list of
// what they may not would miss the next way to do I/O.
var pure = []string{
	"bytes", "cmp", "container/heap", "context", "crypto/sha256", "encoding/base64", "encoding/hex", "encoding/json", "errors", "fmt", "iter",
	"log/slog", "maps", "math", "math/rand/v2", "net/url", "path", "reflect", "regexp", "slices", "sort", "strconv", "strings", "sync",
	"time", "unicode", "unicode/utf8",
}

// impure lists the names in those packages that use the clock or a stream.
var impure = map[string][]string{
	"time":    {"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTimer", "NewTicker", "LoadLocation"},
	"context": {"WithTimeout", "WithTimeoutCause", "WithDeadline", "WithDeadlineCause", "AfterFunc"},
	"fmt":     {"Print", "Printf", "Println", "Scan", "Scanf", "Scanln"},
}

// realTime is the shell that runs an engine on the real clock. No planner uses it.
var realTime = filepath.FromSlash("../../internal/core/engine/loop.go")

// The simulator proves nothing of code that can reach past its fakes.
func TestPlannersDoNoIOAndReadNoClock(t *testing.T) {
	packages := []string{"internal/core/node", "internal/core/controller"}
	for i := 0; i < len(packages); i++ {
		files, err := filepath.Glob(filepath.Join("../..", packages[i], "*.go"))
		if err != nil || len(files) == 0 {
			t.Fatalf("%s has no files: %v", packages[i], err)
		}
		for _, name := range files {
			if strings.HasSuffix(name, "_test.go") || name == realTime {
				continue
			}
			imported, faults := inspect(t, name, nil)
			for _, fault := range faults {
				t.Errorf("%s %s", name, fault)
			}
			for _, each := range imported {
				if !slices.Contains(packages, each) {
					packages = append(packages, each)
				}
			}
		}
	}
	if !slices.Contains(packages, "internal/core/layout") {
		t.Errorf("the imports were not followed: only %v were read", packages)
	}
}

func TestPurityCheckFindsEachKindOfFault(t *testing.T) {
	for _, source := range []string{
		`import "os"`,
		`import "golang.org/x/sys/unix"`,
		`import . "time"`,
		`import clock "time"; var now = clock.Now`,
		`import "` + module + `internal/core/engine"; var loop = engine.NewLoop()`,
		`func f() { go f() }`,
	} {
		if _, faults := inspect(t, "planted.go", []byte("package p; "+source)); len(faults) != 1 {
			t.Errorf("%s: found %q", source, faults)
		}
	}
}

// inspect returns a file's imports from the project, and what is impure in it.
func inspect(t *testing.T, name string, source []byte) (imported, faults []string) {
	var text any // a nil slice would be parsed as an empty file
	if source != nil {
		text = source
	}
	file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	banned := map[string][]string{"engine": {"NewLoop"}}
	for _, spec := range file.Imports {
		from, _ := strconv.Unquote(spec.Path.Value)
		as := path.Base(from)
		if spec.Name != nil {
			as = spec.Name.Name
		}
		banned[as] = append(banned[as], impure[from]...)
		if inside, ok := strings.CutPrefix(from, module); ok {
			imported = append(imported, inside)
		} else if !slices.Contains(pure, from) || as == "." {
			faults = append(faults, "imports "+from)
		}
	}
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.GoStmt:
			faults = append(faults, "starts a goroutine")
		case *ast.SelectorExpr:
			if from, ok := node.X.(*ast.Ident); ok && slices.Contains(banned[from.Name], node.Sel.Name) {
				faults = append(faults, fmt.Sprintf("uses %s.%s", from, node.Sel))
			}
		}
	}
	return imported, faults
}
