package manifest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/belay-storage/belay/api"
)

// asStored gives objects the time that all have once they are stored.
func asStored(o api.Objects) api.Objects {
	var stored api.Objects
	stored.Add(o)
	now := time.Now()
	for i := range stored.Drivers {
		stored.Drivers[i].Created = now
	}
	for i := range stored.Classes {
		stored.Classes[i].Created = now
	}
	for i := range stored.ConfigMaps {
		stored.ConfigMaps[i].Created = now
	}
	for i := range stored.Volumes {
		stored.Volumes[i].Created = now
	}
	for i := range stored.Claims {
		stored.Claims[i].Created = now
	}
	for i := range stored.Workloads {
		stored.Workloads[i].Created = now
	}
	return stored
}

func wantRoundTrip(t *testing.T, objects api.Objects) {
	t.Helper()
	text, err := Write(asStored(objects))
	if err != nil {
		t.Fatal(err)
	}
	if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
		t.Errorf("a terminal would obey some of %q", text)
	}
	objects.Secrets = nil
	equal(t, mustParse(t, text).Objects, objects)
}

func TestWrittenManifestsReadBackTheSame(t *testing.T) {
	examples, _ := filepath.Glob("../../examples/*.yaml")
	own, _ := filepath.Glob("testdata/*.yaml")
	if len(examples) == 0 || len(own) == 0 {
		t.Fatal("found no manifests")
	}
	for _, file := range append(examples, own...) {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		t.Run(file, func(t *testing.T) { wantRoundTrip(t, mustParse(t, string(text)).Objects) })
	}
}

func TestAnyTextSurvivesBeingWritten(t *testing.T) {
	for _, text := range []string{"", "null", "~", "yes", "0123", "1e3", "<<", "!tag", "&a", "*a", " a\n\tb \n", "\x00\x1b[2J\u202e\u0085\U000e0001", "---", "a: #b", "\xff"} {
		config := api.Data{Meta: api.Meta{Namespace: "default", Name: "123"}, Values: map[string][]byte{"null": []byte(text)}}
		wantRoundTrip(t, api.Objects{ConfigMaps: []api.Data{config}})
	}
}
