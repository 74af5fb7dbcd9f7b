package points

import (
	"os"
	"testing"

	"github.com/belay-storage/belay/test/sandbox"
)

func TestQuarantineIsWalkedAgainOnlyAfterAChangeOrAWhile(t *testing.T) {
	h := New(sandbox.Dir(t))
	count := func(entry string, last Quarantined) Quarantined {
		t.Helper()
		if err := os.MkdirAll(h.root+"/quarantine/"+entry, 0o700); err != nil {
			t.Fatal(err)
		}
		counted, err := h.CountQuarantine(t.Context(), last)
		if err != nil {
			t.Fatal(err)
		}
		return counted
	}
	marked := count("a", Quarantined{})
	marked.Bytes = -1
	old := marked
	old.At = old.At.Add(-recountAfter)
	if same, later, changed := count("a", marked), count("a", old), count("b", marked); same.Bytes != -1 || later.Bytes < 0 || changed.Bytes < 0 {
		t.Errorf("unchanged: %+v\nlater: %+v\nchanged: %+v", same, later, changed)
	}
}
