package dir

import (
	"context"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/driver/base"
)

// Expand implements driver.Expander. A directory's size is only a request, so there
// is nothing to change but its record, which needs the pool.
func (d Driver) Expand(_ context.Context, request driver.ExpandRequest) (model.Expanded, error) {
	_, err := base.DataPath(d.Root, builtin.Dir, request.Volume.Handle)
	return model.Expanded{Size: request.Size}, err
}
