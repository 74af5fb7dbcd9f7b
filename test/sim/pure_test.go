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

// purity says what some packages, and all that they import, may use. It lists
// what is allowed, because a list of what is not would miss the next way to do I/O.
type purity struct {
	// standard lists packages from outside the project.
	standard []string
	// project lists the project's packages, or is nil to allow any that passes.
	project []string
}

// ofPlanners allows computation on plain data, and nothing else.
var ofPlanners = purity{
	standard: []string{
		"bytes", "cmp", "crypto/sha256", "encoding/base64", "encoding/hex", "encoding/json", "errors", "fmt", "iter",
		"maps", "math", "math/big", "net/url", "path", "reflect", "regexp", "slices", "sort", "strconv", "strings", "time", "unicode", "unicode/utf8",
	},
	project: []string{"api", "internal/core/annotation", "internal/core/builtin", "internal/core/bytesize", "internal/core/layout", "internal/core/model", "internal/core/scrub"},
}

// ofShells also allows what it takes to call the interfaces that a shell is given.
var ofShells = purity{
	standard: slices.Concat(ofPlanners.standard, []string{"container/heap", "context", "log/slog", "math/rand/v2", "sync"}),
}

// impure lists the names in allowed packages that use the clock or a stream.
var impure = map[string][]string{
	"time":    {"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTimer", "NewTicker", "LoadLocation"},
	"context": {"WithTimeout", "WithTimeoutCause", "WithDeadline", "WithDeadlineCause", "AfterFunc"},
	"fmt":     {"Print", "Printf", "Println", "Scan", "Scanf", "Scanln"},
}

// realTime runs an engine on the real clock. No shell uses it.
var realTime = filepath.FromSlash("../../internal/core/engine/loop.go")

// logValues are the names in log/slog that only hold a value, which even a planner may use.
var logValues = []string{"Attr", "KindAny", "KindString", "String"}

func TestPlannersArePure(t *testing.T) {
	ofPlanners.require(t, "internal/core/node/plan", "internal/core/controller/plan")
}

// The simulator proves nothing of code that can reach past its fakes.
func TestShellsDoNoIOAndReadNoClock(t *testing.T) {
	ofShells.require(t, "internal/core/node", "internal/core/controller")
}

func (p purity) require(t *testing.T, packages ...string) {
	for i := 0; i < len(packages); i++ {
		files, err := filepath.Glob(filepath.Join("../..", packages[i], "*.go"))
		if err != nil || len(files) == 0 {
			t.Fatalf("%s has no files: %v", packages[i], err)
		}
		for _, name := range files {
			if strings.HasSuffix(name, "_test.go") || name == realTime {
				continue
			}
			imported, faults := p.inspect(t, name, nil)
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
	if !slices.Contains(packages, "internal/core/scrub") {
		t.Errorf("the imports were not followed: only %v were read", packages)
	}
}

func TestPurityCheckFindsEachKindOfFault(t *testing.T) {
	requireFault := func(p purity, source string) {
		if _, faults := p.inspect(t, "planted.go", []byte("package p; "+source)); len(faults) != 1 {
			t.Errorf("%s: found %q", source, faults)
		}
	}
	for _, source := range []string{
		`import "os"`,
		`import "net"`,
		`import "golang.org/x/sys/unix"`,
		`import . "time"`,
		`import clock "time"; var now = clock.Now`,
		`func f() { go f() }`,
	} {
		requireFault(ofShells, source)
		requireFault(ofPlanners, source)
	}
	requireFault(ofShells, `import "`+module+`internal/core/engine"; var loop = engine.NewLoop()`)
	for _, source := range []string{`import "context"`, `import "sync"`, `import "math/rand/v2"`, `import "log/slog"; var log = slog.Info`} {
		requireFault(ofPlanners, source)
	}
	for _, name := range []string{"driver", "engine", "status", "store"} {
		requireFault(ofPlanners, `import "`+module+`internal/core/`+name+`"`)
	}
}

// inspect returns a file's imports from the project, and what is impure in it.
func (p purity) inspect(t *testing.T, name string, source []byte) (imported, faults []string) {
	var text any // a nil slice would be parsed as an empty file
	if source != nil {
		text = source
	}
	file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	banned := map[string][]string{"engine": {"NewLoop"}}
	onlyValues := "" // the name of log/slog in a file that may not log
	for _, spec := range file.Imports {
		from, _ := strconv.Unquote(spec.Path.Value)
		as := path.Base(from)
		if spec.Name != nil {
			as = spec.Name.Name
		}
		banned[as] = append(banned[as], impure[from]...)
		switch inside, ours := strings.CutPrefix(from, module); {
		case as == ".":
			faults = append(faults, "imports "+from+" without a name")
		case ours && (p.project == nil || slices.Contains(p.project, inside)):
			imported = append(imported, inside)
		case slices.Contains(p.standard, from):
		case from == "log/slog":
			onlyValues = as
		default:
			faults = append(faults, "imports "+from)
		}
	}
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.GoStmt:
			faults = append(faults, "starts a goroutine")
		case *ast.SelectorExpr:
			from, ok := node.X.(*ast.Ident)
			if !ok {
				continue
			}
			logs := from.Name == onlyValues && !slices.Contains(logValues, node.Sel.Name)
			if logs || slices.Contains(banned[from.Name], node.Sel.Name) {
				faults = append(faults, fmt.Sprintf("uses %s.%s", from, node.Sel))
			}
		}
	}
	return imported, faults
}
