package helper

import (
	"context"

	"github.com/belay-storage/belay/internal/core/driver"
)

// deleteInSight comes before a driver's own look for users, which takes /proc at its word.
func (on callee) deleteInSight(ctx context.Context, request driver.DeleteRequest) error {
	if err := on.CheckSight(); err != nil {
		return err
	}
	return on.Delete(ctx, request)
}
