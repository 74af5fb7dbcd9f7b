package surface

import (
	"flag"
	"fmt"
	"go/build"
	"go/importer"
	"go/token"
	"go/types"
	"os"
	"slices"
	"strings"
	"testing"
)

var add = flag.Bool("add", false, "add what is newly exported to the lists")

func TestPublicPackagesExportWhatIsListed(t *testing.T) {
	build.Default.CgoEnabled = false
	source := importer.ForCompiler(token.NewFileSet(), "source", nil)
	for _, name := range []string{"api", "client", "mounts", "rmtree"} {
		t.Run(name, func(t *testing.T) {
			pkg, err := source.Import("github.com/belay-storage/belay/" + name)
			if err != nil {
				t.Fatal(err)
			}
			file := "testdata/" + name + ".txt"
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			listed, exported := slices.Collect(strings.Lines(string(text))), surface(pkg)
			for _, line := range listed {
				if !slices.Contains(exported, line) {
					t.Errorf("removed or changed, which breaks its users: %s", line)
				}
			}
			for _, line := range exported {
				if !slices.Contains(listed, line) && !*add {
					t.Errorf("not in %s; if it is to be kept for good, run this test with -add: %s", file, line)
				}
			}
			if *add && !t.Failed() {
				if err := os.WriteFile(file, []byte(strings.Join(exported, "")), 0o644); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

// surface has a line for each exported name, field and method, with the values
// of constants and the tags of fields, since those make the JSON.
func surface(pkg *types.Package) (lines []string) {
	show := func(t types.Type) string {
		return types.TypeString(t, func(other *types.Package) string {
			if other == pkg {
				return ""
			}
			return other.Name()
		})
	}
	say := func(words ...string) { lines = append(lines, strings.TrimSpace(strings.Join(words, " "))+"\n") }
	for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			say("const", name, show(object.Type()), "=", object.Val().ExactString())
		case *types.Var:
			say("var", name, show(object.Type()))
		case *types.Func:
			say("func", name+strings.TrimPrefix(show(unnamed(object.Signature())), "func"))
		case *types.TypeName:
			if record, ok := object.Type().Underlying().(*types.Struct); ok {
				say("type", show(object.Type()), "struct")
				for i := range record.NumFields() {
					if field := record.Field(i); field.Embedded() {
						say("embedded", name+"."+field.Name(), show(field.Type()), record.Tag(i))
					} else if field.Exported() {
						say("field", name+"."+field.Name(), show(field.Type()), record.Tag(i))
					}
				}
			} else {
				say("type", show(object.Type()), show(object.Type().Underlying()))
			}
			if named, ok := object.Type().(*types.Named); ok {
				for method := range named.Methods() {
					if signature := method.Signature(); method.Exported() {
						say("func", fmt.Sprintf("(%s)", show(signature.Recv().Type())), method.Name()+strings.TrimPrefix(show(unnamed(signature)), "func"))
					}
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// unnamed drops the names of parameters and results, which are free to change.
func unnamed(signature *types.Signature) *types.Signature {
	strip := func(tuple *types.Tuple) *types.Tuple {
		var all []*types.Var
		for v := range tuple.Variables() {
			all = append(all, types.NewParam(token.NoPos, nil, "", v.Type()))
		}
		return types.NewTuple(all...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(signature.Params()), strip(signature.Results()), signature.Variadic())
}
