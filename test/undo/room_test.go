package undo

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func awaitCanaries(t *testing.T, h *harness.Host, want int) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		if left := canaries(h); len(left) != want {
			return fmt.Errorf("the pool has %q", left)
		}
		return nil
	})
}

// discard puts a volume with that much data in the trash.
func discard(h *harness.Host, name, size string) {
	on(h, name, "head -c "+size+" /dev/zero > canary")
	h.OK("volume", "destroy", name)
}

func TestTrashGivesWayWhileTheCommandOfARunWrites(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	smallPool(h, "128m")
	discard(h, "old", "40M")
	// The first file leaves 18 MiB free, and the second fits only without the trash.
	writer := h.Start("run", "-v", "db:"+h.Dir+"/mnt", "--", "sh", "-c",
		"head -c 70M /dev/zero > mnt/first && until [ -e emptied ]; do sleep 0.02; done && head -c 40M /dev/zero > mnt/second")
	awaitCanaries(t, h, 0)
	h.Write(h.Dir+"/emptied", "")
	writer.Wait().Want(0)
}

func TestServeWatchesTheRoomOnlyWhileThereIsTrash(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	awaitWatchers := func(want int) {
		t.Helper()
		sandbox.Eventually(t, func() error {
			got := 0
			processes, _ := filepath.Glob("/proc/[0-9]*/cmdline")
			for _, path := range processes {
				if line, _ := os.ReadFile(path); bytes.HasPrefix(line, []byte("belay-room")) && bytes.Contains(line, []byte(h.Root)) {
					got++
				}
			}
			if got != want {
				return fmt.Errorf("%d processes watch the room, want %d", got, want)
			}
			return nil
		})
	}
	h.Serve("--audit=100ms")
	h.OK("volume", "create", "db")
	awaitWatchers(0)
	h.OK("volume", "destroy", "db")
	awaitWatchers(1)
	h.OK("volume", "undelete", "db")
	awaitWatchers(0)
}
