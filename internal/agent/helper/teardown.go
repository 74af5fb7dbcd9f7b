package helper

import (
	"context"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
)

// These calls get a CSI driver's teardown safely to its end.
var (
	checkCopies = command("check-copies", callee.CheckCopies)
	standIn     = query("stand-in", callee.StandIn)
)

func (h remoteHost) CheckCopies(ctx context.Context, r node.CopiesRequest) error {
	return checkCopies.do(ctx, h.to(r.Point.Volume), r)
}

func (h remoteHost) StandIn(ctx context.Context, point layout.Point) (node.Vacancy, error) {
	return standIn.ask(ctx, h.to(point.Volume), point)
}
