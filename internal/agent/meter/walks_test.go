package meter

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/test/sandbox"
)

func dirVolume(t *testing.T) (Request, string) {
	r := Request{Pool: pool.Default(t.TempDir()), Dirs: []string{"db"}, Budget: time.Hour}
	path := r.Pool.Data("dir", "db")
	if err := os.MkdirAll(path, 0o700); err != nil {
		t.Fatal(err)
	}
	return r, path
}

func write(t *testing.T, path string) {
	if err := os.WriteFile(path, []byte(strings.Repeat("x", 1<<20)), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestCountThatIsCutShortOrFindsNoDataDoesNotPassForWhole(t *testing.T) {
	_, path := dirVolume(t)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if usage := count(ended, path).usage; usage.State != api.UsagePartial || !strings.Contains(usage.Reason, "no time") {
		t.Errorf("with no time: %+v", usage)
	}
	if usage := count(t.Context(), path+"-missing").usage; usage.State != api.UsageUnknown {
		t.Errorf("with no data: %+v", usage)
	}
}

func TestWalkThatDoesNotFitTheBudgetServesALaterRequest(t *testing.T) {
	r, path := dirVolume(t)
	write(t, path+"/file")
	r.Budget = 0
	var m Meter
	if dirs, _ := m.measure(t.Context(), r); dirs[0].State != api.UsageUnknown {
		t.Fatalf("with no time: %+v", dirs[0])
	}
	sandbox.Eventually(t, func() error {
		if dirs, _ := m.measure(t.Context(), r); dirs[0].State != api.UsageMeasured || *dirs[0].Used < 1<<20 || dirs[0].Measured.IsZero() {
			return fmt.Errorf("later: %+v", dirs[0])
		}
		return nil
	})
}

func TestVolumeIsWalkedAgainOnlyAfterItsRest(t *testing.T) {
	r, path := dirVolume(t)
	var m Meter
	m.measure(t.Context(), r)
	write(t, path+"/file")
	r.Rest = 1e8
	if dirs, _ := m.measure(t.Context(), r); *dirs[0].Used >= 1<<20 || dirs[0].Measured.IsZero() {
		t.Errorf("at rest: %+v", dirs[0])
	}
	r.Rest = 0
	if dirs, _ := m.measure(t.Context(), r); *dirs[0].Used < 1<<20 || !dirs[0].Measured.IsZero() {
		t.Errorf("afterwards: %+v", dirs[0])
	}
}

func TestNoHandleLeadsOutOfThePool(t *testing.T) {
	r, _ := dirVolume(t)
	r.Dirs = []string{"", "..", "../dir", "/"}
	dirs, _ := new(Meter).measure(t.Context(), r)
	for i, usage := range dirs {
		if usage.Used != nil {
			t.Errorf("%q was measured", r.Dirs[i])
		}
	}
}
