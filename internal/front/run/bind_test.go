package run

import (
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestBareDirectoryIsNeverBound(t *testing.T) {
	if _, err := cloneMount(sandbox.Dir(t), false, mount.Recursion{}); err == nil || !strings.Contains(err.Error(), "nothing is mounted") {
		t.Fatalf("got %v", err)
	}
}
