package driver

import (
	"context"

	"github.com/belay-storage/belay/api"
)

// MeasureRequest asks how full a published volume is.
type MeasureRequest struct {
	Handle string
	// StagingPath is empty for a volume that is not staged.
	StagingPath, TargetPath string
}

// Measurer is a driver that may know how full its volumes are. The call changes
// nothing, and may overlap the volume's others.
type Measurer interface {
	Measure(context.Context, MeasureRequest) (api.Usage, error)
}

// Measure asks any driver, and is Unimplemented for one that is no Measurer.
func Measure(ctx context.Context, d Driver, request MeasureRequest) (api.Usage, error) {
	if measurer, ok := d.(Measurer); ok {
		return measurer.Measure(ctx, request)
	}
	return api.Usage{}, &Error{Code: Unimplemented, Message: "the driver does not measure its volumes"}
}
