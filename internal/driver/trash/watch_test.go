package trash

import (
	"testing"
	"time"
)

func TestLooksComeSoonerWithLessRoomAndAFasterWriter(t *testing.T) {
	const gibibyte = 1 << 30
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		before, after int64
		want          time.Duration
	}{
		{1 << 60, 1 << 60, longestPause},
		{4 * gibibyte, 4 * gibibyte, 2 * time.Second},
		{gibibyte, 4 * gibibyte, 2 * time.Second},
		{6 * gibibyte, 4 * gibibyte, time.Second / 2},
		{0, 0, shortestPause},
	} {
		if got := (reading{c.after, start.Add(time.Second)}).pauseAfter(reading{c.before, start}); got != c.want {
			t.Errorf("from %d to %d bytes free in a second: the pause is %v, want %v", c.before, c.after, got, c.want)
		}
	}
}
