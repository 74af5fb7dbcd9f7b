package e2e

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func limitedPod(limit int) string {
	return podWith("web", fmt.Sprintf("emptyDir: {sizeLimit: %d}", limit))
}

// fillUp writes to a new file until there is no room, and returns its length.
func fillUp(t *testing.T, h *host, path string, atMost int) int {
	t.Helper()
	file, err := os.Create(path)
	h.Must(err)
	defer file.Close()
	for total, chunk := 0, make([]byte, 4<<10); total <= atMost; {
		n, err := file.Write(chunk)
		total += n
		if errors.Is(err, unix.ENOSPC) {
			h.Must(file.Sync())
			return total
		}
		h.Must(err)
	}
	t.Fatalf("%s has taken more than %d bytes", path, atMost)
	return 0
}

func TestEmptyDirOnDiskHoldsItsLimitAndNoMore(t *testing.T) {
	sandbox.NeedPrograms(t, "mkfs.ext4")
	for _, limit := range []int{64 << 10, 1 << 20, 63 << 20, 64 << 20} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			h.Apply(limitedPod(limit))
			path := h.Path("web", "v")
			entries, err := os.ReadDir(path)
			h.Must(err)
			equal(t, "entries", len(entries), 0)
			plant(h, path)

			// As after a reboot, the mount is gone and the data is not.
			h.Must(unix.Unmount(path, 0))
			h.Apply(limitedPod(limit))
			wantCanary(t, path)
			if held := fillUp(t, h, path+"/big", limit); held < limit-limit/100-8<<10 {
				t.Errorf("it held only %d bytes", held)
			}
			h.Delete(limitedPod(limit))
			h.WantNothingLeft()
			entries, err = os.ReadDir(h.Root + "/volumes/emptydir")
			h.Must(err)
			equal(t, "what is left in the pool", entries, []os.DirEntry{})
		})
	}
}

func TestEmptyDirThatWasSetUpWithoutItsLimitStaysAsItIs(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Apply(podWith("web", "emptyDir: {}"))
	plant(h, h.Path("web", "v"))
	before := h.Mounts()
	h.Must(os.Remove(h.Root + "/" + layout.Store))
	h.Apply(limitedPod(1 << 20))
	equal(t, "mounts", h.Mounts(), before)
	wantCanary(t, h.Path("web", "v"))
	h.Delete(limitedPod(1 << 20))
	equal(t, "copies of the data", filesWith(h, h.Root, canaryText), nil)
}
