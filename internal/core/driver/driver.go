// Package driver defines the one interface that every kind of volume sits
// behind. It is shaped like CSI, and does no I/O itself.
//
// A call that only some drivers have is an optional interface and one use of
// Define, as Measure shows. It then passes through every Proxy: to the helper
// process, to another node, and into the metrics.
package driver

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// Driver is a source of volumes. Every call is idempotent, and a call that
// fails may still have taken effect. Callers keep one call in flight per
// volume, and make only the calls that Info allows.
type Driver interface {
	Create(context.Context, CreateRequest) (model.Created, error)
	Delete(context.Context, DeleteRequest) error
	// Attach returns the context that Stage and Publish need on that node.
	Attach(context.Context, AttachRequest) (map[string]string, error)
	Detach(context.Context, DetachRequest) error
	// Attachments maps each handle that the driver lists to the IDs of the
	// nodes that it is attached to. A handle's absence proves nothing.
	Attachments(context.Context) (map[string][]string, error)
	Stage(context.Context, MountRequest) error
	Unstage(context.Context, UnmountRequest) error
	Publish(context.Context, MountRequest) error
	Unpublish(context.Context, UnmountRequest) error
}

// Connected is a driver that answers.
type Connected struct {
	Info   model.DriverInfo
	Driver Driver
}

// CreateRequest asks for the volume of a name, made if it does not exist.
type CreateRequest struct {
	Name         string
	Size         int64
	Parameters   map[string]string
	AccessModes  []api.AccessMode
	Block        bool
	FSType       string
	MountOptions []string
	// Requisite and Preferred are topology segments, as in CSI.
	Requisite, Preferred []map[string]string
	Secrets              model.Secrets
	// Record is for package records, which files it on the node that makes the
	// call. No driver reads it.
	Record []byte `json:",omitempty"`
	// Undelete has a built-in driver take the volume from the trash, and make nothing.
	Undelete *model.Undeletion `json:",omitzero"`
}

// DeleteRequest asks for a volume's data to be destroyed.
type DeleteRequest struct {
	Handle  string
	Secrets model.Secrets
	// Guard is the volume's in the store. Package records compares it with the record's.
	Guard model.Guard `json:",omitzero"`
	// Trash, if set, has a built-in driver put the data in the trash, with this record.
	Trash []byte `json:",omitzero"`
}

// AttachRequest asks for a volume to be made reachable from a node.
type AttachRequest struct {
	Volume  model.DriverVolume
	NodeID  string
	Secrets model.Secrets
}

// DetachRequest undoes an attach. An empty NodeID is refused, because CSI reads
// it as every node.
type DetachRequest struct {
	Handle string
	NodeID string
	// Fenced is set when the node is off, and did not confirm its teardown.
	Fenced  bool
	Secrets model.Secrets
}

// MountRequest asks for a stage or a publish. The staging directory and the
// target's parent exist; the driver makes the target.
type MountRequest struct {
	Volume        model.DriverVolume
	AttachContext map[string]string
	// Inline is set for a volume that is written inside its workload.
	Inline bool `json:",omitempty"`
	// StagingPath is empty for a volume that is not staged.
	StagingPath string
	// TargetPath, ReadOnly and Files are set for a publish only.
	TargetPath string
	ReadOnly   bool
	// Files is the content of a secret or configMap volume. Publishing again
	// replaces it.
	Files   []File
	Group   *int64
	Secrets model.Secrets
}

// UnmountRequest undoes the stage or publish at Path.
type UnmountRequest struct {
	Handle string
	Path   string
	// KeepData is set when the volume will be published again, so that scratch
	// space must outlive this call.
	KeepData bool
}

// File is one file of a secret or configMap volume, at a relative path.
type File struct {
	Path string
	Mode uint32
	Data []byte
}
