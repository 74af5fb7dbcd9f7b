package operations

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

const mebibyte = 1 << 20

func fill(h *harness.Host, dir string, mebibytes int) string {
	return h.Write(dir+"/file", strings.Repeat("x", mebibytes*mebibyte))
}

// awaitUsage asks again, because a slow machine may show any volume as unknown.
func awaitUsage(t *testing.T, h *harness.Host, claim string, state api.UsageState, reason string) (usage api.Usage) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		if usage = *harness.Get[api.Claim](h, "claim", claim)[0].Status.Usage; usage.State != state || !strings.Contains(usage.Reason, reason) {
			return fmt.Errorf("claim %s has %+v, want %s %q", claim, usage, state, reason)
		}
		return nil
	})
	return usage
}

func awaitRows(t *testing.T, h *harness.Host, command string, patterns ...string) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		table := h.OK(strings.Fields(command)...).Stdout
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)" + strings.ReplaceAll(pattern, " ", " +")).MatchString(table) {
				return fmt.Errorf("no %q in\n%s", pattern, table)
			}
		}
		return nil
	})
}

func TestDirVolumeShowsItsOwnFilesAndNoOthers(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		h.Apply(app("db", "resources: {requests: {storage: 1Gi}}") + app("other", ""))
		path := h.Path("db", "v")
		h.Must(os.Link(fill(h, path+"/sub", 3), path+"/link"))
		fill(h, h.Path("other", "v"), 8)
		h.Must(os.Symlink(h.Path("other", "v"), path+"/away"))
		awaitRows(t, h, "get claims", "SIZE USED USE% VOLUME", `^db bound dir unlimited 3(\.0\d)?Mi - `, `^other bound dir unlimited 8(\.0\d)?Mi - `)
		h.OK("delete", "pod", "db")
		h.OK("delete", "claim", "db")
		awaitRows(t, h, "get volumes", `retained dir unlimited 3(\.0\d)?Mi - `)

		h.OK("delete", "pod", "other")
		data := filepath.Join(h.Root, layout.Volumes, "dir", harness.Get[api.Claim](h, "claim", "other")[0].Status.Volume)
		fill(h, mountTmpfs(h, data+"/nested", ""), 4)
		awaitUsage(t, h, "other", api.UsagePartial, "mounted in")
		awaitRows(t, h, "get claims", ` >8(\.0\d)?Mi `)
	})
}

func TestOnlyAWholeFilesystemIsMeasuredByTheKernel(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		h.Driver(testdriver.Config{})
		disk := mountTmpfs(h, h.Dir+"/disk", "size=8m")
		fill(h, disk+"/part", 2)
		h.Apply(localApp("whole", disk) + localApp("part", disk+"/part") + csiClass + app("csi", "storageClassName: csi"))
		if usage := awaitUsage(t, h, "whole", api.UsageMeasured, ""); *usage.Used != 2*mebibyte || *usage.Available != 6*mebibyte {
			t.Errorf("%d used and %d available", *usage.Used, *usage.Available)
		}
		awaitRows(t, h, "describe volume whole", "^Used: 2Mi", "^Use%: 25%", "^Available: 6Mi")
		awaitUsage(t, h, "part", api.UsageNone, "holds more than this volume")
		awaitUsage(t, h, "csi", api.UsageNone, "holds more than this volume")
		h.OK("delete", "pod", "whole")
		awaitRows(t, h, "describe claim whole", "^Not measured: it is not mounted on this node")
		h.Apply(document("PersistentVolumeClaim", "unbound", "storageClassName: missing"), "--wait=false")
		awaitUsage(t, h, "unbound", api.UsageNone, "no volume")
	})
}

func TestDriverIsAskedOnlyOnRequestAndOnceAtATime(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	d := h.Driver(testdriver.Config{Quota: 10 * mebibyte})
	serve(t, h, "--audit", "10ms") // with metrics, whose wrapper must pass the call on
	h.Apply(csiClass + app("db", "storageClassName: csi") + app("other", ""))
	fill(h, h.Path("db", "v"), 1)
	h.Start("get", "claims", "--watch").Await("SIZE        VOLUME", "bound")
	c := client.New(h.Root)
	defer c.Close()
	list, err := c.Claims().List(t.Context(), client.Query{})
	h.Must(err)
	if list.Items[0].Status.Usage != nil || len(d.Calls(testdriver.Stats)) > 0 {
		t.Fatal("a volume was measured unasked")
	}
	if _, err := c.Classes().List(t.Context(), client.Query{Usage: true}); err == nil {
		t.Error("classes were measured")
	}

	d.Inject(testdriver.Fault{Method: testdriver.Stats, Stall: true})
	awaitUsage(t, h, "db", api.UsageUnknown, "does not answer")
	d.WaitStalled(1)
	for range 3 {
		awaitRows(t, h, "get claims", `^db bound csi \S+ unknown - `, `^other bound dir unlimited \d`)
	}
	if calls := d.Calls(testdriver.Stats); len(calls) != 1 {
		t.Errorf("the driver has had %v", calls)
	}
	d.Release()
	awaitRows(t, h, "get claims", `^db bound csi \S+ 1Mi 10% `)

	d.Inject(testdriver.Fault{Method: testdriver.Stats, Times: 1, Code: codes.Internal, Message: "no quota service"})
	awaitUsage(t, h, "db", api.UsageUnknown, "no quota service")
	d.Inject(testdriver.Fault{Method: testdriver.Stats, Stall: true})
	awaitUsage(t, h, "db", api.UsageUnknown, "does not answer")
	h.OK("delete", "pod", "db")
}

func TestMeasuringWithoutServeChangesNothing(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Driver(testdriver.Config{Quota: 10 * mebibyte})
	h.Apply(csiClass + app("csi", "storageClassName: csi") + app("dir", ""))
	look := func() map[string]string {
		files := map[string]string{}
		h.Must(filepath.Walk(h.Root, func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				files[path] = fmt.Sprint(info.Size(), info.ModTime())
			}
			return err
		}))
		return files
	}
	before := look()
	awaitUsage(t, h, "csi", api.UsageMeasured, "")
	awaitUsage(t, h, "dir", api.UsageMeasured, "")
	if after := look(); !maps.Equal(before, after) {
		t.Errorf("before: %v\nafter: %v", before, after)
	}
}
