//go:build system

package kubelet

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

// nodeVar is the rig's directory, in a process that runs on its node.
const nodeVar = "BELAY_KUBE_NODE"

// unavailable is why there is no node.
var unavailable string

func rig(args ...string) *exec.Cmd {
	return exec.Command(harness.Module()+"/test/rigs/kube-node", args...)
}

func nodeDir() string { return os.Getenv(nodeVar) }

// TestMain starts one cluster, and runs the tests again on its node.
func TestMain(m *testing.M) {
	if nodeDir() != "" {
		os.Exit(m.Run())
	}
	harness.Enter()
	if out, err := rig("check").CombinedOutput(); err != nil {
		unavailable = strings.TrimSpace(string(out))
	}
	if ids, _ := os.ReadFile("/proc/self/uid_map"); !strings.Contains(string(ids), "4294967295") {
		unavailable = "needs root"
	}
	if unavailable != "" {
		os.Exit(m.Run())
	}
	if err := runOnNode(filepath.Join(os.TempDir(), "node")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runOnNode(dir string) (err error) {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if out, err := rig("up", dir).CombinedOutput(); err != nil {
		return fmt.Errorf("start the cluster: %w\n%s", err, out)
	}
	tests := rig(append([]string{"exec", dir, self}, os.Args[1:]...)...)
	tests.Env, tests.Stdout, tests.Stderr = append(os.Environ(), nodeVar+"="+dir), os.Stdout, os.Stderr
	if err = tests.Run(); err != nil {
		log, _ := os.ReadFile(dir + "/log/kubelet.log")
		err = fmt.Errorf("the end of kubelet's log:\n%s\n%w", log[max(0, len(log)-4000):], err)
	}
	if out, downErr := rig("down", dir).CombinedOutput(); downErr != nil {
		return fmt.Errorf("stop the cluster: %w\n%s", downErr, out)
	}
	return err
}
