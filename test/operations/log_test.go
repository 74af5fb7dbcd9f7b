package operations

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestLogHasOneLineForEachChangeAndNoneForARetry(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"text", "json"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			d := h.Driver(testdriver.Config{})
			d.Inject(testdriver.Fault{Method: testdriver.Stage, Times: 3, Code: codes.Internal, Message: "the array\n\x1b[2Jis on fire"})
			p := h.Serve("--log-format", format, "--audit", "10ms")
			h.Apply(csiClass + app("db", "storageClassName: csi"))
			h.OK("delete", "pod", "db")
			log := p.Stop().Stderr

			var ofWorkload []string
			for line := range strings.Lines(log) {
				whole := strings.HasPrefix(line, "time=")
				if format == "json" {
					whole = json.Valid([]byte(line))
				}
				if !whole || strings.Contains(line, "\x1b") {
					t.Errorf("not one clean record: %q", line)
				}
				if strings.Contains(line, `"workload db"`) {
					ofWorkload = append(ofWorkload, line)
				}
			}
			for _, change := range []string{"is on fire", "volume v: publish", "volume v: ready", "volume v: unpublish", "volume v: unstage"} {
				lines := slices.DeleteFunc(slices.Clone(ofWorkload), func(line string) bool { return !strings.Contains(line, change) })
				if len(lines) != 1 {
					t.Errorf("%d lines say %q", len(lines), change)
				}
			}
		})
	}
}
