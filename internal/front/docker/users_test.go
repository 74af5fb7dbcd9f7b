package docker

import (
	"errors"
	"io/fs"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/mounts"
)

func TestScanWithAGapFreesNothing(t *testing.T) {
	w := bindFilter{origins: []mounts.Place{{Device: 7, Path: "/"}}}
	if err := w.users(&mounts.Scan{Incomplete: syscall.EMFILE}, false); !errors.Is(err, syscall.EMFILE) {
		t.Errorf("a scan that missed a process gave %v", err)
	}
	if err := w.users(&mounts.Scan{Incomplete: fs.ErrPermission}, false); err != nil {
		t.Errorf("a process whose table was read gave %v", err)
	}
}
