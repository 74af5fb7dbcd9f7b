package driver

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// ExpandName is the name of the controller's call that grows a volume.
const ExpandName = "expand"

// The steps of growth. No workload waits at them, so the API has no name for them.
const (
	StepExpand       api.Step = "expand"
	StepExpandOnNode api.Step = "node-expand"
)

// ExpandRequest asks for a volume to have at least Size bytes.
type ExpandRequest struct {
	Volume  model.DriverVolume
	Size    int64
	Secrets model.Secrets
	// KeepTrash forbids taking room from the trash, as for a retry that nobody is watching.
	KeepTrash bool `json:",omitempty"`
	// Record is as in CreateRequest.
	Record []byte `json:",omitempty"`
}

// Expander is a driver that can give a volume more room. It never takes any away.
// A call that is Rejected or Exhausted has changed nothing.
type Expander interface {
	Expand(context.Context, ExpandRequest) (model.Expanded, error)
}

// Expand asks any driver, and is Unimplemented for one that is no Expander.
var Expand = Define(Method{Name: ExpandName, Step: StepExpand}, Expander.Expand,
	func(r ExpandRequest) Subject { return subjectOf(r.Volume) })

// ExpandOnNodeRequest asks for a volume's device and filesystem on this node to
// take up the room that Expand has given it.
type ExpandOnNodeRequest struct {
	Volume model.DriverVolume
	Size   int64
	// Path is where the volume is published, or else staged. StagingPath is empty
	// for a volume that is not staged.
	Path, StagingPath string
	Secrets           model.Secrets
}

// NodeExpander is a driver whose volumes also grow on each node that has them.
// The call is InUse if that takes a new mount.
type NodeExpander interface {
	ExpandOnNode(context.Context, ExpandOnNodeRequest) error
}

// ExpandOnNode asks any driver, and is Unimplemented for one that is no NodeExpander.
var ExpandOnNode = Define(Method{Name: "node-expand", Step: StepExpandOnNode, Local: true}, NoResult(NodeExpander.ExpandOnNode),
	func(r ExpandOnNodeRequest) Subject { return subjectOf(r.Volume) })
