package recovery

import (
	"fmt"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestRestoredStoreDoesNotRepeatAnOldDeletion(t *testing.T) {
	r := withDriver(t)
	r.live("db", onCSI("db"))
	r.server.Stop()
	r.deleteWhileDown(workloadRef("db"), claimRef("db"))
	older := r.read(r.file(layout.Store))
	r.serve()
	r.Must(r.gone(workloadRef("db"), claimRef("db")))
	sandbox.Eventually(t, func() error {
		if volumes := harness.Get[api.Volume](r.Host, "volumes"); len(volumes) > 0 {
			return fmt.Errorf("left: %+v", volumes)
		}
		return nil
	})
	canaries := r.live("db", onCSI("db"))
	r.server.Kill()
	r.Write(r.file(layout.Store), older)
	newer := r.driver.Volumes()[0].Handle
	r.serve()
	r.settle()
	r.settle()
	r.wantUntouched(canaries)
	for _, call := range r.driver.Calls(testdriver.Unpublish, testdriver.Detach, testdriver.Delete) {
		if call.Volume == newer {
			t.Errorf("the driver was called: %v", call)
		}
	}
}

func TestMountsWithNoRecordAtAllAreAdoptedByApply(t *testing.T) {
	r, canaries := withNoRecordAtAll(t)
	r.Apply(everything)
	r.wantKept(canaries)
	r.finish("db")
}
