package daemon

import (
	"context"

	"github.com/belay-storage/belay/api"
)

func (l local) Accept(ctx context.Context, path string) ([]api.Acceptance, error) {
	if l.path == "" { // the root does not exist
		return nil, nil
	}
	return l.helper.Accept(ctx, path)
}
