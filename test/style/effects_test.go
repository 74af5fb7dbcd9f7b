package style

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// hiddenEffects returns the if and switch headers that do something other than
// declare. A reader who skims the conditions would miss what they change.
func hiddenEffects(t *testing.T, name, source string) (found []token.Position) {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, name, source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		var header ast.Stmt
		switch node := node.(type) {
		case *ast.IfStmt:
			header = node.Init
		case *ast.SwitchStmt:
			header = node.Init
		}
		if assign, ok := header.(*ast.AssignStmt); header != nil && (!ok || assign.Tok != token.DEFINE) {
			found = append(found, files.Position(header.Pos()))
		}
	}
	return found
}

func TestHeadersOnlyDeclare(t *testing.T) {
	module, read := os.DirFS("../.."), 0
	err := fs.WalkDir(module, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(module, path)
		if err != nil {
			return err
		}
		read++
		for _, at := range hiddenEffects(t, path, string(source)) {
			t.Errorf("%s: this header changes state; put that on a line of its own", at)
		}
		return nil
	})
	if err != nil || read == 0 {
		t.Fatalf("read %d files: %v", read, err)
	}
}

func TestEachKindOfHiddenEffectIsFound(t *testing.T) {
	for header, want := range map[string]int{
		"if x = f(); x": 1, "if x++; y": 1, "if x += 2; y": 1, "if f(); y": 1, "switch x = f(); x": 1,
		"if x := f(); x": 0, "if x": 0,
	} {
		if found := hiddenEffects(t, "planted.go", "package p; func g() { "+header+" {} }"); len(found) != want {
			t.Errorf("%s: found %v, want %d", header, found, want)
		}
	}
}
