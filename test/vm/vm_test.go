//go:build system

package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

const rig = "../rigs/vm"

func TestMain(m *testing.M) { harness.Main(m) }

func TestPowerCutsLoseAndLeakNothing(t *testing.T) {
	g := newGuest(t)
	for _, script := range []string{"cut-set-up.sh", "cut-teardown.sh", "recover.sh"} {
		g.boot(t, script)
	}
}

func TestStoppedNFSServerHoldsUpNothingElse(t *testing.T) {
	newGuest(t).boot(t, "nfs.sh")
}

func TestMountedExt4Grows(t *testing.T) {
	newGuest(t).boot(t, "grow.sh")
}

func TestVolumeHasOneSELinuxLabel(t *testing.T) {
	newGuest(t).boot(t, "selinux.sh", "security=selinux", "enforcing=0", "audit=0")
}

// guest is what outlasts a boot: two disks, and the directory that is /job.
type guest struct {
	job   string
	disks []string
}

func newGuest(t *testing.T) guest {
	t.Helper()
	t.Parallel()
	sandbox.NeedRoot(t)
	if out, err := exec.Command(rig, "check").CombinedOutput(); err != nil {
		sandbox.Skip(t, "needs the virtual machine: "+string(out))
	}
	dir := harness.New(t).Dir
	g := guest{job: filepath.Join(dir, "job"), disks: []string{filepath.Join(dir, "vda"), filepath.Join(dir, "vdb")}}
	if err := os.CopyFS(g.job, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	run(t, "cp", harness.Binary(), g.job)
	run(t, "env", "CGO_ENABLED=0", "go", "build", "-buildvcs=false", "-o", g.job, "../testdriver/cmd/testdriver")
	for _, disk := range g.disks {
		run(t, "mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0", disk, "512M")
	}
	return g
}

func run(t *testing.T, name string, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
}

// boot runs a script, and ends the test unless all its claims hold and it gets
// to its end. Every boot ends in a power cut, so the rig's status says nothing.
func (g guest) boot(t *testing.T, script string, kernelArgs ...string) {
	t.Helper()
	cmd := exec.Command(rig, append([]string{"run", g.job, filepath.Join(g.job, script)}, g.disks...)...)
	cmd.Env = append(os.Environ(), "VM_TIMEOUT=900", "VM_APPEND="+strings.Join(kernelArgs, " "))
	console, err := cmd.CombinedOutput()

	ended := false
	for line := range strings.Lines(g.take(t, "report")) {
		verdict, rest, _ := strings.Cut(line, "\t")
		if ended = verdict == "end"; ended {
			break
		}
		claim, seen, _ := strings.Cut(rest, "\t")
		t.Run(script+"/"+claim, func(t *testing.T) {
			if verdict != "ok" {
				t.Error(strings.ReplaceAll(seen, " | ", "\n"))
			}
		})
	}
	if !ended {
		t.Errorf("%s did not get to its end: %v", script, err)
	}
	t.Logf("console of %s:\n%s", script, console)
	if log := g.take(t, "serve.log"); t.Failed() {
		t.Fatalf("log of serve:\n%s", log)
	}
}

// take returns what the guest wrote to a file, and empties it for the next boot.
func (g guest) take(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(g.job, name)
	data, err := os.ReadFile(path)
	if err == nil {
		err = os.Remove(path)
	}
	if err != nil {
		t.Error(err)
	}
	return string(data)
}
