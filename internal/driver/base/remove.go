package base

import (
	"context"
	"path/filepath"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/rmtree"
)

// RemoveData deletes a volume's directory, durably. What a mount keeps alive stays, and
// makes the error Busy.
func RemoveData(ctx context.Context, path string) error {
	_, err := rmtree.RemoveContext(ctx, path, rmtree.Options{Scan: rmtree.ScanComplete})
	for _, kept := range rmtree.Kept(err) {
		if kept.Reason != rmtree.Failed {
			return &driver.Error{Code: driver.Busy, Message: kept.Error(), Kept: true}
		}
	}
	if err != nil {
		return err
	}
	// Also if it was gone already: whoever removed it may have died before this.
	return SyncDir(filepath.Dir(path))
}
