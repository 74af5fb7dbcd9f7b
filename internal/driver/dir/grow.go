package dir

import (
	"context"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/driver/base"
)

// Expand implements driver.Expander. Unless a directory's size is enforced, there
// is nothing to change but its record, which needs the pool.
func (d Driver) Expand(_ context.Context, request driver.ExpandRequest) (model.Expanded, error) {
	path, err := base.DataPath(d.Root, builtin.Dir, request.Volume.Handle)
	if err == nil {
		err = raiseLimit(path, request)
	}
	return model.Expanded{Size: request.Size}, err
}
