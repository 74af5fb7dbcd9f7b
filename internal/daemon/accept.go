package daemon

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/server"
)

var _ server.Acceptor = local{}

func (l local) Accept(ctx context.Context, path string) ([]api.Acceptance, error) {
	if l.path == "" { // the root does not exist
		return nil, nil
	}
	return l.helper.Accept(ctx, path)
}
