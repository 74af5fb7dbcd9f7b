//go:build system

package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

func TestTheReadmesCommandMountsAWorkloadsVolumes(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	script := exec.Command("../../examples/quickstart.sh")
	script.Env = append(os.Environ(), "BELAY_ROOT="+h.Root)
	output, err := script.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	path := h.Path("demo", "data")
	if mountAt(t, path); !strings.Contains(string(output), path) {
		t.Errorf("the output does not give %s:\n%s", path, output)
	}
	h.OK("delete", "-f", harness.Module()+"/examples/quickstart.yaml")
	h.WantNothingLeft()
}
