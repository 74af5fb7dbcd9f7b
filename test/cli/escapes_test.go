package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

// odd clears the screen in two ways, reverses the text, and starts a line of its own.
const odd = "\x1b[2J\u009b2J\u202e\a\x7f\r\nforged"

var formats = [][]string{nil, {"-o", "json"}, {"-o", "yaml"}}

// wantHarmless wants odd to have been shown, and none of it obeyed.
func wantHarmless(t *testing.T, r harness.Result) {
	t.Helper()
	text := "\n" + r.Stdout + "\n" + r.Stderr
	obeyed := func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }
	if !strings.Contains(text, "forged") || strings.Contains(text, "\nforged") || !utf8.ValidString(text) || strings.ContainsFunc(text, obeyed) {
		t.Errorf("%q printed %q", r.Args, text)
	}
}

func TestNamesOfFilesMountsAndProcessesReachNoTerminal(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	point := filepath.Dir(h.Write("tree/\x9b"+odd+"/mount/hidden", "beneath the mount"))
	h.Must(unix.Mount(odd, point, "tmpfs", 0, ""))
	sleep, err := exec.LookPath("sleep")
	h.Must(err)
	h.Must(os.Symlink(sleep, h.Dir+"/\x1b[2J\nforged"))
	h.Launch(&exec.Cmd{Path: h.Dir + "/\x1b[2J\nforged", Args: []string{"sleep", "999"}, Dir: point})
	for _, line := range []string{"mounts tree", "doctor tree", "rm tree", "rm --unmount tree", "gc tree --older-than 0s", "gc tree --older-than 0s --unmount"} {
		for _, format := range formats {
			r := h.Run(append(strings.Fields(line), format...)...)
			if wantHarmless(t, r); format != nil && !strings.Contains(r.Stdout, "forged") {
				t.Errorf("no data from\n%v", r)
			}
		}
	}
}

func TestArgumentsReachNoTerminal(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	for _, line := range []string{
		"@", "help @", "get @", "get pods @", "get pods -n @", "get pods --@", "get pods -@", "get pods -o @", "path @ @", "apply -f @",
		"volume destroy @", "volume release @", "volume check @", "volume accept ./@", "volume create db --class @", "run -- @", "rm @", "gc @ --older-than 1d",
	} {
		args := strings.Fields(line)
		for i := range args {
			args[i] = strings.ReplaceAll(args[i], "@", odd)
		}
		wantHarmless(t, h.Run(args...))
	}
}

func TestWordsOfDriversAndManifestsReachNoTerminalOrLog(t *testing.T) {
	manifest := `
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  volumes:
  - {name: data, csi: {driver: ` + testdriver.DefaultName + `}}
  - {name: path, hostPath: {type: Directory, path: ` + strconv.QuoteToASCII("/nonexistent/\u009b2J\u202eforged") + `}}
`
	for _, logFormat := range []string{"text", "json"} {
		t.Run(logFormat, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			h.Driver(testdriver.Config{}).Inject(testdriver.Fault{Code: codes.Internal, Message: odd + " by the driver"})
			serve := h.Serve("--log-format", logFormat, "--log-level", "debug")
			apply := h.Feed(manifest, "apply", "-f", "-")
			apply.Await("by the driver", "/nonexistent/")
			wantHarmless(t, apply.Kill())
			for _, format := range formats {
				wantHarmless(t, h.OK(append([]string{"get", "pods"}, format...)...))
				wantHarmless(t, h.OK(append([]string{"describe", "pod", "web"}, format...)...))
			}
			wantHarmless(t, serve.Stop())
		})
	}
}
