package driver

import (
	"context"

	"github.com/belay-storage/belay/api"
)

// HealthReporter is a driver that may know how its volumes fare. The request has no
// paths if the volume is not published on this node. The call changes nothing, and
// may overlap the volume's others.
type HealthReporter interface {
	Health(context.Context, MeasureRequest) (api.Health, error)
}

// Health asks any driver, and is Unimplemented for one that has nothing to say.
var Health = Define(Method{Name: "health", ReadOnly: true}, HealthReporter.Health,
	func(r MeasureRequest) Subject { return Subject{Handle: r.Handle} })
