package helper

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
)

var (
	finish         = define("finish", (*points.Host).Finish)
	probe          = define("probe", (*points.Host).Probe)
	unmountExtras  = define("unmount-extras", (*points.Host).UnmountExtras)
	clearObstacles = define("clear-obstacles", (*points.Host).ClearObstacles)
	unmountAll     = defineCommand("unmount-all", (*points.Host).UnmountAll)
	checkUnused    = defineCommand("check-unused", (*points.Host).CheckUnused)
	clearPoint     = define("clear", (*points.Host).Clear)
	checkCopies    = defineCommand("check-copies", (*points.Host).CheckCopies)
	detached       = defineCommand("check-detached", (*points.Host).CheckDetached)
	standIn        = define("stand-in", (*points.Host).StandIn)
)

// Host returns the host, which runs in the helper.
func (c *Client) Host() node.Host { return remoteHost{c} }

type remoteHost struct{ client *Client }

func (h remoteHost) to(volume string) route { return route{client: h.client, volume: volume} }

// Prepare touches only the root's own directories, so it runs in this process.
// It still takes its turn among the volume's calls.
func (h remoteHost) Prepare(ctx context.Context, point layout.Point, marker []byte) error {
	process, err := h.client.running()
	if err != nil {
		return err
	}
	turn, err := process.takeTurn(ctx, point.Volume, "prepare")
	if err != nil {
		return err
	}
	defer process.endTurn(reply{ID: turn.id})
	return points.Prepare(h.client.root, point, marker)
}

func (h remoteHost) Finish(ctx context.Context, r node.FinishRequest) (node.Sighting, error) {
	return finish.ask(ctx, h.to(r.Point.Volume), r)
}

// Probe changes nothing and limits its own time, so it waits for no other call.
func (h remoteHost) Probe(ctx context.Context, expect node.Expectation) (node.Sighting, error) {
	return probe.ask(ctx, route{client: h.client, repeat: true}, expect)
}

func (h remoteHost) UnmountExtras(ctx context.Context, point layout.Point) ([]node.Filesystem, error) {
	return unmountExtras.ask(ctx, h.to(point.Volume), point)
}

func (h remoteHost) ClearObstacles(ctx context.Context, point layout.Point) (string, error) {
	return clearObstacles.ask(ctx, h.to(point.Volume), point)
}

func (h remoteHost) UnmountAll(ctx context.Context, point layout.Point) error {
	return unmountAll.do(ctx, h.to(point.Volume), point)
}

func (h remoteHost) CheckUnused(ctx context.Context, r node.UnusedRequest) error {
	return checkUnused.do(ctx, h.to(r.Volume), r)
}

func (h remoteHost) Clear(ctx context.Context, point layout.Point) (string, error) {
	return clearPoint.ask(ctx, h.to(point.Volume), point)
}

func (h remoteHost) CheckCopies(ctx context.Context, r node.CopiesRequest) error {
	return checkCopies.do(ctx, h.to(r.Point.Volume), r)
}

func (h remoteHost) CheckDetached(ctx context.Context, r node.DetachedRequest) error {
	return detached.do(ctx, h.to(r.Point.Volume), r)
}

func (h remoteHost) StandIn(ctx context.Context, point layout.Point) (node.Vacancy, error) {
	return standIn.ask(ctx, h.to(point.Volume), point)
}

// These calls change nothing, so they wait for no other, and none waits for them.
var (
	probeAll        = define("probeAll", (*points.Host).ProbeAll)
	countQuarantine = define("count quarantine", (*points.Host).CountQuarantine)
	measureMount    = define("measure mount", (*points.Host).MeasureMount)
)

// ProbeAll calls points.Host.ProbeAll in the helper.
func (c *Client) ProbeAll(ctx context.Context, all []node.Expectation) ([]bool, error) {
	return probeAll.ask(ctx, route{client: c}, all)
}

// CountQuarantine calls points.Host.CountQuarantine in the helper.
func (c *Client) CountQuarantine(ctx context.Context, last points.Quarantined) (points.Quarantined, error) {
	return countQuarantine.ask(ctx, route{client: c}, last)
}

// MeasureMount calls points.Host.MeasureMount in the helper.
func (c *Client) MeasureMount(ctx context.Context, expect node.Expectation) (api.Usage, error) {
	return measureMount.ask(ctx, route{client: c}, expect)
}
