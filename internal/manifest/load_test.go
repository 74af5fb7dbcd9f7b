package manifest

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	sigsyaml "sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/api"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func overTheWire(t *testing.T, objects api.Objects) (received api.Objects) {
	t.Helper()
	data, err := json.Marshal(objects)
	must(t, err)
	must(t, json.Unmarshal(data, &received))
	return received
}

func toUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

// spellings gives testdata/cluster.yaml in the other ways that people save it.
func spellings(t testing.TB) map[string]string {
	text := cluster(t)
	compact, err := sigsyaml.YAMLToJSON([]byte(text))
	must(t, err)
	var list struct{ Items []json.RawMessage }
	must(t, json.Unmarshal(compact, &list))
	array, err := json.MarshalIndent(list.Items, "", "\t")
	must(t, err)
	var stream, documents, joined string
	for _, item := range list.Items {
		document, err := sigsyaml.JSONToYAML(item)
		must(t, err)
		stream += string(item)
		documents += "---\n# nothing\n---\n" + string(document) + "...\n"
		joined += byteOrderMark + "---\n" + string(item) + "\n"
	}
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return map[string]string{
		"CRLF":            crlf,
		"CR":              strings.ReplaceAll(text, "\n", "\r"),
		"BOM":             byteOrderMark + text,
		"UTF-16LE":        toUTF16(byteOrderMark+crlf, binary.LittleEndian),
		"UTF-16BE":        toUTF16(byteOrderMark+text, binary.BigEndian),
		"UTF-16, no mark": toUTF16(text, binary.LittleEndian),
		"documents":       documents,
		"joined files":    joined,
		"JSON":            string(compact),
		"JSON in ASCII":   strings.NewReplacer("🔑", `\ud83d\udd11`, "/", `\/`).Replace(string(compact)),
		"JSON array":      string(array),
		"JSON stream":     stream,
		"JSON in UTF-16":  toUTF16(byteOrderMark+stream, binary.LittleEndian),
		"JSON, comment":   string(compact) + " # saved by hand",
	}
}

func TestEverySpellingGivesTheSameObjects(t *testing.T) {
	want := mustParse(t, cluster(t)).Objects
	for name, text := range spellings(t) {
		t.Run(name, func(t *testing.T) { equal(t, mustParse(t, text).Objects, want) })
	}
}

func TestItemsOfATypedListNeedNoKind(t *testing.T) {
	set := mustParse(t, `{"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "a"}, "spec": {}}]}`)
	equal(t, set.Objects.Refs(), []api.Ref{{Kind: api.KindWorkload, Namespace: "default", Name: "a"}})
}

func TestOnlyInputWithNoDocumentIsEmpty(t *testing.T) {
	for _, text := range []string{"", " \n", "# note", "---\n---\n", byteOrderMark} {
		if _, err := Parse("f", []byte(text), ""); !errors.Is(err, errEmpty) {
			t.Errorf("%q: got %v", text, err)
		}
	}
	for _, text := range []string{"kind: List\nitems: []", "apiVersion: v1\nkind: Node", "apiVersion: longhorn.io/v1\nkind: Volume"} {
		equal(t, mustParse(t, text).Objects, api.Objects{})
	}
}

func TestNamespaceFlagFillsInButNeverOverrides(t *testing.T) {
	set, err := Parse("f", []byte(secretHead+"---\n"+driverHead), "shop")
	must(t, err)
	equal(t, set.Objects.Refs(), []api.Ref{{Kind: api.KindDriver, Name: "x"}, {Kind: api.KindSecret, Namespace: "shop", Name: "x"}})
	_, err = Parse("f", []byte(cluster(t)), "other")
	if err == nil || !strings.HasPrefix(err.Error(), "f:39: secret shop/key: metadata.namespace:") {
		t.Errorf("got %v", err)
	}
}

func TestLoadReadsTheManifestsOfADirectoryInOrder(t *testing.T) {
	dir := t.TempDir()
	named := func(name string) string { return strings.Replace(secretHead, "name: x", "name: "+name, 1) }
	for name, text := range map[string]string{"b.yml": named("b"), "a.yaml": named("a"), "again.YAML": named("a"), "empty.json": "", ".hidden.yaml": "{", "notes.txt": "{"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	must(t, syscall.Mkfifo(filepath.Join(dir, "pipe.yaml"), 0o600))
	set, err := Load([]string{dir, "-"}, strings.NewReader(named("c")), "")
	must(t, err)
	var names []string
	for _, secret := range set.Objects.Secrets {
		names = append(names, secret.Name)
	}
	equal(t, names, []string{"a", "b", "c"})
	equal(t, set.Notices, []string{dir + "/pipe.yaml: skipped: not a regular file"})

	must(t, os.Symlink("gone", filepath.Join(dir, "link.yaml")))
	if _, err := Load([]string{dir}, nil, ""); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a file that cannot be read gave %v", err)
	}
}

func TestLoadStopsAtItsLimits(t *testing.T) {
	large := filepath.Join(t.TempDir(), "large.yaml")
	must(t, os.WriteFile(large, []byte(strings.Repeat(" ", maxFileSize)), 0o600))
	for want, paths := range map[string][]string{"limit of 4Mi": {"/dev/zero"}, "limit of 16Mi": {large, large, large, large, large}} {
		if _, err := Load(paths, nil, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func BenchmarkParse(b *testing.B) {
	data := []byte(cluster(b))
	for b.Loop() {
		_, err := Parse("f", data, "")
		must(b, err)
	}
}
