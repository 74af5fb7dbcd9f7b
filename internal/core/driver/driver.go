// Package driver defines the one interface that every kind of volume sits
// behind. It is shaped like CSI, and does no I/O itself.
package driver

import (
	"context"

	"github.com/belay-storage/belay/api"
)

// Driver is a source of volumes. Every call is idempotent, and a call that
// fails may still have taken effect. Callers keep one call in flight per
// volume, and make only the calls that Info allows.
type Driver interface {
	Create(context.Context, CreateRequest) (Created, error)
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

// Info is what a driver says of itself when it connects.
type Info struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	// NodeID is this node's name at the driver. It is empty for a CSI driver
	// with no node service here.
	NodeID     string            `json:"nodeID,omitempty"`
	Topology   map[string]string `json:"topology,omitempty"`
	MaxVolumes int64             `json:"maxVolumes,omitempty"`

	// NeedsController is set when the driver has a controller service that no
	// socket here offers, so that Provisions, Attaches and Lists are not known.
	NeedsController bool `json:"needsController,omitempty"`
	Provisions      bool `json:"provisions,omitempty"`
	Attaches        bool `json:"attaches,omitempty"`
	Lists           bool `json:"lists,omitempty"`
	Stages          bool `json:"stages,omitempty"`
	// MountGroup is set when the driver applies MountRequest.Group itself.
	MountGroup bool `json:"mountGroup,omitempty"`
}

// Connected is a driver that answers.
type Connected struct {
	Info   Info
	Driver Driver
}

// Volume is all that a driver is told about a volume.
type Volume struct {
	Driver       string            `json:"driver"`
	Handle       string            `json:"handle"`
	Attributes   map[string]string `json:"attributes,omitempty"`
	Access       api.AccessMode    `json:"access"`
	Block        bool              `json:"block,omitempty"`
	FSType       string            `json:"fsType,omitempty"`
	MountOptions []string          `json:"mountOptions,omitempty"`
	// ReadOnly holds for every user of the volume.
	ReadOnly bool `json:"readOnly,omitempty"`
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
	Secrets              Secrets
	// Record is for package records, which files it on the node that makes the
	// call. No driver reads it.
	Record []byte `json:",omitempty"`
}

// Created describes a provisioned volume.
type Created struct {
	Handle     string
	Size       int64
	Attributes map[string]string
	Topology   []map[string]string
}

// DeleteRequest asks for a volume's data to be destroyed.
type DeleteRequest struct {
	Handle  string
	Secrets Secrets
}

// AttachRequest asks for a volume to be made reachable from a node.
type AttachRequest struct {
	Volume  Volume
	NodeID  string
	Secrets Secrets
}

// DetachRequest undoes an attach. An empty NodeID is refused, because CSI reads
// it as every node.
type DetachRequest struct {
	Handle string
	NodeID string
	// Fenced is set when the node is off, and did not confirm its teardown.
	Fenced  bool
	Secrets Secrets
}

// MountRequest asks for a stage or a publish. The staging directory and the
// target's parent exist; the driver makes the target.
type MountRequest struct {
	Volume        Volume
	AttachContext map[string]string
	// StagingPath is empty for a volume that is not staged.
	StagingPath string
	// TargetPath, ReadOnly and Files are set for a publish only.
	TargetPath string
	ReadOnly   bool
	// Files is the content of a secret or configMap volume. Publishing again
	// replaces it.
	Files   []File
	Group   *int64
	Secrets Secrets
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

// Secrets holds credentials for one call.
type Secrets map[string]string

// String keeps the values out of anything that prints a request.
func (Secrets) String() string { return "[secret]" }
