package cli

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/bytesize"
)

// measured returns the kind with its use asked for and shown, if it has a size.
func (k kind) measured() kind {
	at, list := slices.Index(k.columns, "SIZE")+1, k.list
	if at == 0 || k.Kind == api.KindTrash {
		return k
	}
	k.columns = slices.Insert(slices.Clone(k.columns), at, "USED", "USE%")
	k.list = func(ctx context.Context, c *client.Client, query client.Query) (api.List[object], error) {
		query.Usage = true
		found, err := list(ctx, c, query)
		for i := range found.Items {
			o := &found.Items[i]
			usage := usageOf(*o)
			o.cells = slices.Insert(o.cells, at, used(usage), percent(usage))
			if usage.Available != nil {
				o.details = slices.Insert(o.details, 0, detail{"Available", bytesize.Format(*usage.Available)})
			}
			if usage.Reason != "" {
				o.details = slices.Insert(o.details, 0, detail{"Not measured", usage.Reason})
			}
		}
		return found, err
	}
	return k
}

func usageOf(o object) api.Usage {
	var usage *api.Usage
	switch value := o.value.(type) {
	case api.Claim:
		usage = value.Status.Usage
	case api.Volume:
		usage = value.Status.Usage
	}
	if usage == nil {
		return api.Usage{State: api.UsageNone}
	}
	return *usage
}

func used(usage api.Usage) string {
	switch {
	case usage.State == api.UsageUnknown:
		return string(usage.State)
	case usage.Used == nil:
		return ""
	case usage.State == api.UsagePartial:
		return ">" + bytesize.Format(*usage.Used)
	default:
		return bytesize.Format(*usage.Used)
	}
}

// percent is as df gives it: of what a user can write, and rounded up.
func percent(usage api.Usage) string {
	if usage.Used == nil || usage.Available == nil || *usage.Used == 0 && *usage.Available == 0 {
		return ""
	}
	taken := float64(*usage.Used)
	return fmt.Sprintf("%.0f%%", math.Ceil(100*taken/(taken+float64(*usage.Available))))
}
