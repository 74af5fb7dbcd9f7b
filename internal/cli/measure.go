package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/fullness"
)

// measured returns the kind with its use asked for and shown, if it has a size.
func (k kind) measured() kind {
	if !k.hasUsage() {
		return k
	}
	at, list := slices.Index(k.columns, "SIZE")+1, k.list
	k.columns = slices.Insert(slices.Clone(k.columns), at, "USED", "USE%")
	k.list = func(ctx context.Context, c *client.Client, query client.Query) (api.List[object], error) {
		query.Usage = true
		found, err := list(ctx, c, query)
		for i := range found.Items {
			o := &found.Items[i]
			usage := usageOf(*o)
			o.cells = slices.Insert(o.cells, at, used(usage), percent(usage))
			o.details = append(usageDetails(usage), o.details...)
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

// percent is as df gives it. It is that of the inodes if they are what runs out.
func percent(usage api.Usage) string {
	if f, _ := fullness.Of(usage); !f.InodesMatter() {
		usage.Inodes = nil
	}
	f, known := fullness.Of(usage)
	if !known {
		return ""
	}
	return f.Percent()
}

func usageDetails(usage api.Usage) []detail {
	details := []detail{{"Not measured", usage.Reason}, {"Measured", timestamp(usage.Measured)}}
	if usage.Available != nil {
		details = append(details, detail{"Available", bytesize.Format(*usage.Available)})
	}
	if inodes := usage.Inodes; inodes != nil {
		details = append(details, detail{"Inodes", fmt.Sprintf("%d used, %d available", inodes.Used, inodes.Available)})
	}
	if usage.Health != nil {
		details = append(details, detail{"Health", string(usage.Health.State)})
	}
	return append(details, detail{"Image", usage.Image}, detail{"Directory", usage.Directory}, detail{"Device", usage.Device})
}

// wideColumns are what -o wide adds for claims and volumes.
var wideColumns = []string{"PROTECTED", "NODE", "IMAGE", "DEVICE", "USERS"}

func wideCells(o object) []string {
	usage := usageOf(o)
	return []string{yes(o.protected), usage.Node, usage.Image, usage.Device, strings.Join(o.users, ", ")}
}

func (k kind) hasUsage() bool { return k.Kind == api.KindClaim || k.Kind == api.KindVolume }
