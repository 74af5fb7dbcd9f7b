package base

import (
	"context"

	"github.com/belay-storage/belay/internal/driver"
	"github.com/belay-storage/belay/rmtree"
)

// RemoveData deletes a volume's directory. What a mount keeps alive stays, and
// makes the error Busy.
func RemoveData(ctx context.Context, path string) error {
	_, err := rmtree.RemoveContext(ctx, path, rmtree.Options{Scan: rmtree.ScanComplete})
	for _, kept := range rmtree.Kept(err) {
		if kept.Reason != rmtree.Failed {
			return Errorf(driver.Busy, "%v", kept)
		}
	}
	return err
}
