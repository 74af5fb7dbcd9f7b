package api

import "time"

// AccessMode says how many may use a volume at once.
type AccessMode string

// The access modes, as in Kubernetes.
const (
	ReadWriteOnce    AccessMode = "ReadWriteOnce"
	ReadWriteOncePod AccessMode = "ReadWriteOncePod"
	ReadOnlyMany     AccessMode = "ReadOnlyMany"
	ReadWriteMany    AccessMode = "ReadWriteMany"
)

// ReclaimPolicy says what happens to a volume's data when its claim goes.
type ReclaimPolicy string

// The reclaim policies. An empty one means Retain.
const (
	Retain ReclaimPolicy = "Retain"
	Delete ReclaimPolicy = "Delete"
)

// The built-in classes, which are also the names of their drivers.
const (
	ClassDir  = "dir"
	ClassDisk = "disk"
)

// Claim asks for a persistent volume. It is waiting, bound or deleting.
type Claim struct {
	Meta
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Spec        ClaimSpec         `json:"spec"`
	Status      ClaimStatus       `json:"status,omitzero"`
}

// ClaimSpec is what a claim asks for. Only Size can change.
type ClaimSpec struct {
	// Class is nil for the default class, and empty for a volume with none.
	Class *string `json:"class,omitempty"`
	// Size is in bytes. Zero leaves it to the driver. A larger one grows the volume.
	Size int64 `json:"size,omitempty"`
	// AccessModes defaults to ReadWriteOnce.
	AccessModes []AccessMode `json:"accessModes,omitempty"`
	Block       bool         `json:"block,omitempty"`
	// Volume names the one volume that will do.
	Volume string `json:"volume,omitempty"`
	// Selector limits the choice to existing volumes with these labels.
	Selector []Requirement `json:"selector,omitempty"`
}

// ClaimStatus is a claim's status and what it is bound to.
type ClaimStatus struct {
	Status
	// Protected is set while nothing may destroy the data.
	Protected bool   `json:"protected,omitempty"`
	Volume    string `json:"volume,omitempty"`
	Class     string `json:"class,omitempty"`
	Size      int64  `json:"size,omitempty"`
	// Growth is set while the volume has yet to reach the size that was last asked for.
	Growth *Growth `json:"growth,omitempty"`
	// Usage is set if the request asked for it.
	Usage *Usage `json:"usage,omitempty"`
	// Thin is set for a disk volume whose size is not reserved. LostWrites is when
	// one was last found to have lost writes. Only the volume's node gives them.
	Thin       bool      `json:"thin,omitempty"`
	LostWrites time.Time `json:"lostWrites,omitzero"`
}

// Requirement is a condition on a label or a topology key.
type Requirement struct {
	Key string `json:"key"`
	// Operator is In, NotIn, Exists or DoesNotExist.
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

// Topology is met by a node that meets every requirement of any one term. An
// empty one is met by all.
type Topology [][]Requirement

// Volume is a persistent volume. It is waiting, available, bound, retained,
// deleting or unknown.
type Volume struct {
	Meta
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Spec        VolumeSpec        `json:"spec"`
	Status      VolumeStatus      `json:"status,omitzero"`
}

// VolumeSpec describes a persistent volume. Exactly one source is set. Only
// Reclaim can change.
type VolumeSpec struct {
	Class        string        `json:"class,omitempty"`
	Size         int64         `json:"size,omitempty"`
	AccessModes  []AccessMode  `json:"accessModes,omitempty"`
	Block        bool          `json:"block,omitempty"`
	ReadOnly     bool          `json:"readOnly,omitempty"`
	FSType       string        `json:"fsType,omitempty"`
	MountOptions []string      `json:"mountOptions,omitempty"`
	Reclaim      ReclaimPolicy `json:"reclaim,omitempty"`
	Topology     Topology      `json:"topology,omitempty"`
	// RequireMount makes a hostPath or local directory wait to be a mount point.
	RequireMount bool `json:"requireMount,omitempty"`
	// ReservedFor is the only claim that may bind the volume.
	ReservedFor Ref `json:"reservedFor,omitzero"`

	// CSI also describes the volumes of the built-in classes.
	CSI      *CSI      `json:"csi,omitempty"`
	HostPath *HostPath `json:"hostPath,omitempty"`
	// Local is a directory, or with Block a device, that must exist.
	Local string `json:"local,omitempty"`
	NFS   *NFS   `json:"nfs,omitempty"`
}

// CSI names a volume to its driver.
type CSI struct {
	Driver     string            `json:"driver"`
	Handle     string            `json:"handle"`
	Attributes map[string]string `json:"attributes,omitempty"`
	Secrets    StepSecrets       `json:"secrets,omitzero"`
}

// StepSecrets names the secret that a driver is given at each step and at the
// step that undoes it.
type StepSecrets struct {
	Provision Ref `json:"provision,omitzero"`
	Attach    Ref `json:"attach,omitzero"`
	Stage     Ref `json:"stage,omitzero"`
	Publish   Ref `json:"publish,omitzero"`
	// Expand is for growing the volume, and NodeExpand for a node's part in that.
	Expand     Ref `json:"expand,omitzero"`
	NodeExpand Ref `json:"nodeExpand,omitzero"`
}

// VolumeStatus is a volume's status and where it belongs.
type VolumeStatus struct {
	Status
	// Protected is set while nothing may destroy the data.
	Protected bool `json:"protected,omitempty"`
	// Claim is the claim that has the volume, or that last had a retained one.
	Claim Ref `json:"claim,omitzero"`
	// Node is set for a volume whose data is on one node.
	Node string `json:"node,omitempty"`
	// Usage is set if the request asked for it.
	Usage *Usage `json:"usage,omitempty"`
	// Thin is set for a disk volume whose size is not reserved. LostWrites is when
	// one was last found to have lost writes. Only the volume's node gives them.
	Thin       bool      `json:"thin,omitempty"`
	LostWrites time.Time `json:"lostWrites,omitzero"`
}

// Class says how to provision volumes: a StorageClass, in a manifest.
type Class struct {
	Meta
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Spec        ClassSpec         `json:"spec"`
	Status      Status            `json:"status,omitzero"`
}

// ClassSpec describes a class. Only Default, HideNames, NoExpansion and the
// secrets for growing can change.
type ClassSpec struct {
	// Driver is empty in a class that only groups existing volumes.
	Driver       string            `json:"driver,omitempty"`
	Parameters   map[string]string `json:"parameters,omitempty"`
	FSType       string            `json:"fsType,omitempty"`
	MountOptions []string          `json:"mountOptions,omitempty"`
	Reclaim      ReclaimPolicy     `json:"reclaim,omitempty"`
	Topology     Topology          `json:"topology,omitempty"`
	// Secrets may hold ${pv.name}, ${pvc.name} and ${pvc.namespace}.
	Secrets StepSecrets `json:"secrets,omitzero"`
	// WaitForWorkload provisions only once a workload uses the claim.
	WaitForWorkload bool `json:"waitForWorkload,omitempty"`
	// HideNames keeps the names of the claim and the volume out of the parameters,
	// for a driver that refuses those that it does not know.
	HideNames bool `json:"hideNames,omitempty"`
	// NoExpansion keeps the volumes of the class from growing.
	NoExpansion bool `json:"noExpansion,omitempty"`
	// Default makes this the class of claims that name none, in place of dir.
	Default bool `json:"default,omitempty"`
}

// Driver is a driver's settings (a CSIDriver, in a manifest) and what is known
// of it. It is ready or waiting. A driver works without settings.
type Driver struct {
	Meta
	Spec   DriverSpec   `json:"spec"`
	Status DriverStatus `json:"status,omitzero"`
}

// DriverSpec holds a driver's settings. They apply to volumes that workloads
// are given from then on.
type DriverSpec struct {
	SkipAttach bool `json:"skipAttach,omitempty"`
	// PodInfo adds the workload's name, namespace and UID to each publish.
	PodInfo bool `json:"podInfo,omitempty"`
	// Republish repeats publish at every audit.
	Republish bool `json:"republish,omitempty"`
	// SELinuxMount says that the driver honours the context mount option.
	SELinuxMount bool `json:"seLinuxMount,omitempty"`
	// FSGroupPolicy is File, None or (the default) ReadWriteOnceWithFSType.
	FSGroupPolicy string `json:"fsGroupPolicy,omitempty"`
	NoInline      bool   `json:"noInline,omitempty"`
	NoPersistent  bool   `json:"noPersistent,omitempty"`
}

// DriverStatus is what the node that was asked knows of a driver.
type DriverStatus struct {
	Status
	BuiltIn bool   `json:"builtIn,omitempty"`
	Version string `json:"version,omitempty"`
	Socket  string `json:"socket,omitempty"`
	// Steps lists the optional steps that the driver has.
	Steps      []Step `json:"steps,omitempty"`
	MaxVolumes int64  `json:"maxVolumes,omitempty"`
}

// Attachment is the record that a volume may be attached to a node. It is
// waiting, ready or deleting. Its name is VOLUME-ID@NODE.
type Attachment struct {
	Meta
	Node   string `json:"node"`
	Volume string `json:"volume,omitempty"`
	Driver string `json:"driver"`
	Handle string `json:"handle"`
	// Held is set while the node may have the volume staged.
	Held   bool   `json:"held"`
	Status Status `json:"status,omitzero"`
}

// Node is a host that runs belay. It is ready, waiting, unknown, drained or fenced.
type Node struct {
	Meta
	// Controller is set on the node that provisions, attaches and detaches.
	Controller bool     `json:"controller,omitempty"`
	Drivers    []string `json:"drivers,omitempty"`
	Status     Status   `json:"status,omitzero"`
}
