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
var Measure = Define(Method{Name: "measure", ReadOnly: true}, Measurer.Measure,
	func(r MeasureRequest) Subject { return Subject{Handle: r.Handle} })
