//go:build system

package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// varying is what differs between runs: hashes, ages, loop devices, the sizes that
// mkfs leaves, and so the widths of columns.
var varying = regexp.MustCompile(`[0-9a-f]{24}|\b\d+s\b|loop\d+|\b\d{3}M\b| +`)

// replay runs a page's session in a directory that looks like a clone, on a node
// named as the page's is.
func replay(t *testing.T, h *harness.Host, page string) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	session := matches("(?s)```console(\n.*?)```", read(t, page))[0]
	h.Must(os.CopyFS(filepath.Join(h.Dir, "examples"), os.DirFS(filepath.Join(harness.Module(), "examples"))))
	h.Must(os.Symlink(harness.Binary(), filepath.Join(h.Dir, "belay")))
	h.Serve("--node", "vm").Stop()
	if page == "README.md" {
		h.OK("apply", "-f", "examples/quickstart.yaml")
	}
	// belay run makes its mount points, and leaves them.
	h.Must(unix.Mount("tmpfs", "/mnt", "tmpfs", 0, ""))
	defer func() { h.Must(unix.Unmount("/mnt", unix.MNT_DETACH)) }()

	for _, example := range strings.Split(session, "\n# ")[1:] {
		command, want, _ := strings.Cut(example, "\n")
		cmd := exec.Command("sh", "-c", "exec 2>&1; "+command)
		cmd.Dir, cmd.Env = h.Dir, h.Command().Env
		got := strings.ReplaceAll(h.Launch(cmd).Wait().Want(0).Stdout, h.Root, layout.DefaultRoot)
		if steady(got) != steady(want) {
			t.Errorf("# %s\n%s\nbut %s shows\n%s", command, got, page, want)
		}
	}
	h.WantNothingLeft()
}

// steady also drops the lines of progress that a slow machine adds.
func steady(output string) string {
	output = regexp.MustCompile(`(?m)^(workload|claim|volume|class|configmap|secret) \S+: .*\n`).ReplaceAllString(output, "")
	return varying.ReplaceAllString(strings.TrimSpace(output), " ")
}

func TestReadmesSessionIsReal(t *testing.T) { replay(t, harness.New(t), "README.md") }

func TestDriversSessionIsReal(t *testing.T) {
	h := harness.New(t)
	h.Driver(testdriver.Config{})
	replay(t, h, "docs/drivers.md")
}
