package e2e

import (
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestCommandLeavesOtherWorkloadsAndTheirDriversAlone(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	d := h.Driver(testdriver.Config{})
	h.Apply(class("") + app("other"))
	before := len(d.Calls())
	d.Inject(testdriver.Fault{Method: testdriver.Stage, Stall: true})
	h.Apply(podWith("web", "emptyDir: {}"))
	h.OK("delete", "pod", "web")
	if calls := d.Calls(); len(calls) != before {
		t.Errorf("the driver got more calls: %v", calls[before:])
	}
	mountAt(t, h.Path("other", "v"))
	h.OK("delete", "pod", "other")
	h.WantNothingLeft()
}
