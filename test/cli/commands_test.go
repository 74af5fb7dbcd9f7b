package cli

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/treetest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// walk visits a command and all that its help leads to.
func walk(h *harness.Host, words []string, visit func(command, help string, leaf bool)) {
	help := h.OK(append(slices.Clone(words), "--help")...).Stdout
	_, list, group := strings.Cut(help, "Available Commands:\n")
	visit(strings.Join(words, " "), help, !group)
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.Lines(list) {
		walk(h, append(slices.Clone(words), strings.Fields(line)[0]), visit)
	}
}

const pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec: {volumes: [{name: data, emptyDir: {}}]}\n"

// rootCommands has arguments for each command that uses a belay root.
var rootCommands = map[string]string{
	"apply": "-f pod.yaml", "delete": "pod web", "get": "pods", "describe": "pod web", "path": "web data",
	"run": "-v db:db -- true", "serve": "", "df": "", "cluster restored": "",
	"volume create": "db", "volume destroy": "db", "volume release": "db", "volume accept": "db", "volume check": "db", "volume resize": "db 1Gi",
	"volume forget": "db", "volume ls": "", "volume rename": "db new", "volume undelete": "db", "volume protect": "db", "volume unprotect": "db",
	"node drain": "", "node resume": "", "node fence": "b", "node forget": "b", "node moved": "", "node copied": "",
}

// asUser runs belay with no capabilities. It still owns the test's files, so
// only their modes keep it out.
func asUser(h *harness.Host, line string) harness.Result {
	cmd := h.Command(strings.Fields(line)...)
	treetest.Unprivileged(cmd)
	return h.Launch(cmd).Wait()
}

var jargon = regexp.MustCompile(`goroutine|/proc/self|dial unix|cannot be reached|timed out`)

func wantPlain(t *testing.T, r harness.Result) {
	t.Helper()
	if text := r.Stdout + r.Stderr; r.Code != 1 || !strings.Contains(text, "sudo") || jargon.MatchString(text) {
		t.Errorf("no plain word on rights from\n%v", r)
	}
}

func TestMissingRightsOnARootAreSaidPlainly(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Write("pod.yaml", pod)
	walk(h, nil, func(command, _ string, leaf bool) {
		_, tried := rootCommands[command]
		if leaf && !tried && !regexp.MustCompile(`^(rm|gc|mounts|doctor|version|help|completion \w+)$`).MatchString(command) {
			t.Errorf("%s is missing from rootCommands", command)
		}
	})
	// The user may make a root here, but may not mount. Under systemd, / is shared too.
	h.Must(unix.Mount(h.Dir, h.Dir, "", unix.MS_BIND, ""))
	h.Must(unix.Mount("", h.Dir, "", unix.MS_SHARED, ""))
	for _, command := range []string{"apply", "run", "serve"} {
		wantPlain(t, asUser(h, command+" "+rootCommands[command]))
	}
	h.Serve()
	h.Apply(pod)
	for _, closed := range []string{h.Root + "/belay.sock", h.Root} {
		h.Must(os.Chmod(closed, 0))
		for command, args := range rootCommands {
			wantPlain(t, asUser(h, command+" "+args))
		}
	}
	h.Must(os.Chmod(h.Root, 0o700))
	h.Path("web", "data")
}

func TestMissingRightsOnATreeAreSaidPlainly(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	file := h.Write("locked/tree/file", "data")
	h.Must(os.Chmod(h.Dir+"/locked", 0o500))
	wantPlain(t, asUser(h, "gc locked --older-than 0s"))
	h.WantFile(file, "data")
	wantPlain(t, asUser(h, "rm locked/tree"))
	h.Must(os.Chmod(h.Dir+"/locked", 0))
	wantPlain(t, asUser(h, "rm locked/tree"))
	wantPlain(t, asUser(h, "gc locked --older-than 0s"))
	h.Must(os.Chmod(h.Dir+"/locked", 0o700))
	h.Must(unix.Mount("tmpfs", h.Dir+"/locked", "tmpfs", 0, ""))
	asUser(h, "doctor .").Want(0, "needs root")
	asUser(h, "mounts .").Want(0, "PROPAGATION")
}
