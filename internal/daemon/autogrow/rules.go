package autogrow

import (
	"math"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/annotation"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30

	defaultThreshold = 80
	// usualStep is the least that a volume grows by if there is room, and leastStep if there is not.
	usualStep = 64 * mebibyte
	leastStep = 4 * mebibyte
	// lastsFor is how long a step should keep the present writer going.
	lastsFor = time.Minute

	// suddenRate is the bytes a second that a writer may begin to write between two looks.
	suddenRate    = 200 * mebibyte
	shortestPause = 50 * time.Millisecond
	longestPause  = time.Second

	// A pool keeps a tenth of its size for its other users, within these bounds. That is
	// more than the trash needs to stay.
	leastMargin = 16 * mebibyte
	mostMargin  = 4 * gibibyte
	// brim is the share at which a volume is about to fill, however slow its writer.
	brim = 0.95
)

// policy is what a volume's annotations ask for.
type policy struct {
	// threshold is a share, from 0 to 1.
	threshold float64
	// limit is zero if none was given.
	limit int64
}

func policyOf(annotations map[string]string) policy {
	percent, found := annotation.GrowAt.Of(annotations)
	if !found {
		percent = defaultThreshold
	}
	limit, _ := annotation.GrowLimit.Of(annotations)
	return policy{threshold: float64(percent) / 100, limit: limit}
}

// trend is how full a volume is, and how fast that changes.
type trend struct {
	// share is of its bytes or its inodes, and rate is the share that it gains each second.
	share, rate float64
	available   int64
}

// pause returns how long a volume can be left alone: a part of the time in which it
// would fill at its present rate, or under a writer that has yet to begin.
func (t trend) pause() time.Duration {
	seconds := float64(t.available) / suddenRate / 2
	if t.rate > 0 {
		seconds = min(seconds, (1-t.share)/t.rate/8)
	}
	return max(shortestPause, time.Duration(min(seconds, longestPause.Seconds())*float64(time.Second)))
}

// step returns by how much a volume should grow, if nothing limited it: by a quarter,
// by up to all of its size for a fast writer, and in any case to below its threshold.
func (p policy) step(size int64, t trend) int64 {
	forWriter := min(1, t.rate*lastsFor.Seconds())
	toRecover := t.share/p.threshold*1.1 - 1
	return max(usualStep, int64(min(float64(size)*max(0.25, forWriter, toRecover), math.MaxInt64/2)))
}

// room returns by how much a pool lets a volume of that size grow. The trash counts only
// for a volume that would otherwise fill, and only as far as its writer needs it.
func room(pool api.Pool, size int64, t trend) int64 {
	if pool.Size == 0 {
		return math.MaxInt64
	}
	free := pool.Free - min(max(pool.Size/10, leastMargin), mostMargin)
	written := t.rate * lastsFor.Seconds()
	if free >= leastStep+mebibyte || t.share < brim && t.share+written < 1 {
		return max(0, free)
	}
	return max(0, min(free+pool.Trash, max(usualStep, int64(float64(size)*min(1, written)))))
}

// target returns a round size that is a step larger. It is never above the limit, nor
// larger by more than room. It is zero if too little is left of the step.
func (p policy) target(size, step, room int64) int64 {
	unit := int64(mebibyte)
	if size >= 10*gibibyte {
		unit = gibibyte
	}
	most := size + min(p.limit-size, room)
	target := size + min(step, most-size)
	target += min((unit-target%unit)%unit, most-target)
	if target == p.limit {
		target -= target % 4096 // a disk rounds up to whole blocks
	} else {
		target -= target % mebibyte
	}
	if target-size < leastStep {
		return 0
	}
	return target
}

// reached reports whether too little is left below the limit for a step.
func (p policy) reached(size int64) bool { return p.target(size, usualStep, math.MaxInt64) == 0 }
