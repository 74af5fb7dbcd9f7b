package model

import "github.com/belay-storage/belay/api"

// DriverInfo is what a driver says of itself when it connects.
type DriverInfo struct {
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
	// Expands is set when the controller service grows volumes, and ExpandsOffline if
	// it grows only those that no node has. ExpandsOnNode is of the node service.
	Expands        bool `json:"expands,omitempty"`
	ExpandsOffline bool `json:"expandsOffline,omitempty"`
	ExpandsOnNode  bool `json:"expandsOnNode,omitempty"`
	// MountGroup is set when the driver applies a workload's group itself.
	MountGroup bool `json:"mountGroup,omitempty"`
}

// DriverVolume is all that a driver is told about a volume.
type DriverVolume struct {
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

// Created describes a provisioned volume.
type Created struct {
	Handle     string
	Size       int64
	Attributes map[string]string
	Topology   []map[string]string
}

// Secrets holds credentials for one call.
type Secrets map[string]string

// String keeps the values out of anything that prints a request.
func (Secrets) String() string { return "[secret]" }

// MarshalJSON keeps the values out of any request that is stored or sent to another
// node. Only a CSI driver takes secrets, and it is called from this process.
func (Secrets) MarshalJSON() ([]byte, error) { return []byte("null"), nil }
