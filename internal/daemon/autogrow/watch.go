package autogrow

import (
	"context"
	"fmt"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/annotation"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/fullness"
	"github.com/belay-storage/belay/internal/core/model"
)

const (
	// mountPause is the time between looks at a volume that is not mounted, or does not answer.
	mountPause = 250 * time.Millisecond
	// refusedPause follows a driver's refusal of even the least step.
	refusedPause = time.Minute
	// takeUp is how long a volume that has grown may go on showing its old size.
	takeUp = 10 * time.Second
)

// watch follows one volume.
type watch struct {
	*Grower
	policy
	source model.Source

	// last is the latest look, which was at lastAt.
	last   trend
	lastAt time.Time
	// calm is what a glance showed before the latest look, if that found nothing to do.
	calm Counts
	// asked is the latest request.
	asked request
	// notBefore holds back the next request after refusals.
	notBefore time.Time
}

// request is one growth that a watch has asked for.
type request struct {
	from, to int64
	// capacity is the used and available bytes that the volume had then.
	capacity int64
	at       time.Time
}

func (g *Grower) newWatch(use model.Use) *watch {
	return &watch{Grower: g, policy: policyOf(use.Grow), source: use.Source}
}

func (w *watch) run(ctx context.Context) {
	defer w.report(w.source, api.Growth{})
	for ctx.Err() == nil {
		pause := w.look(ctx, time.Now())
		if pause == longestPause { // waking costs more than looking, so idle volumes wake together
			pause = time.Until(time.Now().Add(pause).Truncate(pause))
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// look grows the volume if that is due, and returns the time until the next look.
func (w *watch) look(ctx context.Context, now time.Time) time.Duration {
	if w.limit == 0 {
		w.cannot(ctx, "it has no limit; add the annotation "+annotation.GrowLimit.Name+", with a size such as 100Gi")
		return longestPause
	}
	counts, seen := w.node.Glance(ctx, w.source)
	if seen && counts == w.calm {
		w.observe(w.last.share, w.last.available, now)
		return w.last.pause()
	}
	w.calm = Counts{}
	usage, mounted := w.node.MeasureMounted(ctx, w.source)
	full, known := fullness.Of(usage)
	switch {
	case !mounted, usage.State == api.UsageUnknown: // the workload's status says what is wrong
		return mountPause
	case !known:
		w.cannot(ctx, "belay cannot tell how full it is: "+usage.Reason)
		return longestPause
	}
	w.observe(full.Share, *usage.Available, now)
	if full.Share < w.threshold {
		w.asked, w.calm = request{}, counts
		w.report(w.source, api.Growth{})
		return w.last.pause()
	}
	return w.grow(ctx, now)
}

// observe lets a high rate fade over some looks, since writers come in bursts.
func (w *watch) observe(share float64, available int64, now time.Time) {
	rate := w.last.rate / 2
	if !w.lastAt.IsZero() && now.After(w.lastAt) {
		rate = max(rate, (share-w.last.share)/now.Sub(w.lastAt).Seconds())
	}
	w.last, w.lastAt = trend{share: share, rate: rate, available: available}, now
}

// grow asks for more room for a volume that is past its threshold, unless some is on its way.
func (w *watch) grow(ctx context.Context, now time.Time) time.Duration {
	claim, err := w.node.Claim(ctx, w.source.Claim)
	if err != nil {
		return w.cannot(ctx, err.Error())
	}
	// Another node may have grown the volume between the look and the reading of its size.
	usage, _ := w.node.MeasureMounted(ctx, w.source)
	full, known := fullness.Of(usage)
	if !known || full.Share < w.threshold {
		return shortestPause
	}
	size, capacity := claim.Status.Size, *usage.Used+*usage.Available
	var growth api.Growth
	if claim.Status.Growth != nil {
		growth = *claim.Status.Growth
	}
	awaiting := min(max(shortestPause, now.Sub(w.asked.at)/4), longestPause)
	notTakenUp := w.asked.to > 0 && size >= w.asked.to && capacity <= w.asked.capacity
	switch {
	case claim.Status.Volume != w.source.Name:
		return longestPause
	case growth.State == api.GrowthDeferred:
		return w.cannot(ctx, growth.Reason)
	case growth.State == api.GrowthRunning, growth.State == "" && size > 0 && claim.Spec.Size > size:
		if w.asked.to == 0 {
			w.asked = request{from: size, to: claim.Spec.Size, capacity: capacity, at: now} // somebody else has asked
			return shortestPause
		}
		return awaiting
	case notTakenUp && now.Sub(w.asked.at) < takeUp:
		return awaiting
	case notTakenUp:
		return w.cannot(ctx, "it was given "+bytesize.Format(size)+", but shows no more room than before; check its driver, or restart its workloads")
	case size == 0:
		return w.cannot(ctx, "its size is not known")
	case w.reached(size):
		reason := fmt.Sprintf("it is filling up, and has reached the limit of %s; delete files in it, or raise %s", bytesize.Format(w.limit), annotation.GrowLimit.Name)
		w.report(w.source, api.Growth{State: api.GrowthLimited, Size: w.limit, Reason: reason})
		return longestPause
	case now.Before(w.notBefore):
		return longestPause
	}
	pool, err := w.node.Pool(ctx, w.source)
	if err != nil {
		return w.cannot(ctx, err.Error())
	}
	step, room := w.step(size, w.last), room(pool, size, w.last)
	if w.target(size, step, room) == 0 {
		return w.cannot(ctx, "its pool has no room to spare; `belay df` shows what takes it")
	}
	// A driver does not say what would fit, so each refusal halves the request.
	if growth.State == api.GrowthFailed && growth.Size == w.asked.to {
		room = min(room, (w.asked.to-w.asked.from)/2)
	}
	target := w.target(size, step, room)
	if target == 0 {
		w.asked, w.notBefore = request{}, now.Add(refusedPause)
		return w.cannot(ctx, growth.Reason)
	}
	if err := w.node.Resize(ctx, w.source.Claim, target); err != nil {
		return w.cannot(ctx, err.Error())
	}
	w.asked = request{from: size, to: target, capacity: capacity, at: now}
	w.report(w.source, api.Growth{})
	w.log.Info(fmt.Sprintf("growing by itself from %s to %s, since it has used %s", bytesize.Format(size), bytesize.Format(target), full),
		"object", w.source.Claim.String())
	return shortestPause
}

// cannot reports why the volume does not grow, and returns the time until the next look.
func (w *watch) cannot(ctx context.Context, why string) time.Duration {
	if ctx.Err() == nil {
		w.report(w.source, api.Growth{State: api.GrowthFailed, Size: w.asked.to, Reason: "it cannot grow by itself: " + why})
	}
	return longestPause
}
