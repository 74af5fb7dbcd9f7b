package settings

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "belay")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestValuesAreThoseThatAShellReads(t *testing.T) {
	for _, text := range []string{
		"", "V=", "V=/a/b", "  V=a,b=c  ", "export V=a", `V="a b"`, `V='$a "b" \c'`, "V=a # b", "V=a#b", `V="a # b" # c`,
		"# V=a", "V=a\n\nV=b", "V=a\nV=", "V=é",
	} {
		path := write(t, text)
		want, err := exec.Command("sh", "-ec", `. "$0"; printf %s "$V"`, path).Output()
		if err != nil {
			t.Fatal(err)
		}
		file, err := Read(path)
		if got, _ := Lookup("V", file); err != nil || got.Value != string(want) {
			t.Errorf("%q gives %q, %v; want %q", text, got.Value, err, want)
		}
	}
}

func TestWhatAShellWouldExpandOrRunIsRefused(t *testing.T) {
	for _, line := range []string{"V", "V = a", "V=a b", "V=$HOME/a", `V="$HOME"`, "V=`id`", "V=~/a", `V="a`, `V='a'b`, `V=a\`, "V=a;b", "=a"} {
		path := write(t, "# first\n"+line)
		if _, err := Read(path); err == nil || !strings.Contains(err.Error(), path+":2") {
			t.Errorf("%q: %v", line, err)
		}
	}
}
