package cli

import (
	"math"
	"testing"

	"github.com/belay-storage/belay/api"
)

func TestUseIsShownRoughlyAndNeverGuessed(t *testing.T) {
	of := func(used, available int64) api.Usage {
		return api.Usage{State: api.UsageMeasured, Used: &used, Available: &available}
	}
	for want, usage := range map[string]api.Usage{
		"0B 0%":     of(0, 10),
		"0B ":       of(0, 0),
		"1023B 1%":  of(1023, 1<<40),
		"1Mi 100%":  of(1<<20-1, 0),
		"1.5Gi 75%": of(3<<29, 1<<29),
		"10Gi 50%":  of(10<<30-1, 10<<30),
		"8Ei 50%":   of(math.MaxInt64, math.MaxInt64),
		">12Ki ":    {State: api.UsagePartial, Used: new(int64(12 << 10))},
		"unknown ":  {State: api.UsageUnknown},
		" ":         {State: api.UsageNone},
	} {
		if got := used(usage) + " " + percent(usage); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
