package api

import "time"

// Workload is a user of volumes on one node: a Pod, in a manifest. It is
// waiting, ready, deleting or unknown.
type Workload struct {
	Meta
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Spec        WorkloadSpec      `json:"spec"`
	Status      WorkloadStatus    `json:"status,omitzero"`
	// Edition counts the changes to the workload's volumes and mounts, and Edits has
	// the volumes that they concerned. belay sets both.
	Edition int64                 `json:"edition,omitempty"`
	Edits   map[string]VolumeEdit `json:"edits,omitempty"`
}

// VolumeEdit says in which editions of a workload one of its volumes last changed.
type VolumeEdit struct {
	// Replaced is when it was added, or its source was altered. What was mounted under
	// its name before then is released.
	Replaced int64 `json:"replaced,omitempty"`
	// Changed is when anything of it changed, its mounts too.
	Changed int64 `json:"changed,omitempty"`
}

// WorkloadSpec is what a workload asks for. Node, Volumes and Mounts can change.
type WorkloadSpec struct {
	// Node defaults to the node that the workload is first applied on.
	Node    string           `json:"node,omitempty"`
	Volumes []WorkloadVolume `json:"volumes,omitempty"`
	Mounts  []Mount          `json:"mounts,omitempty"`
	// FSGroup is the group that is given the workload's writable volumes.
	FSGroup *int64 `json:"fsGroup,omitempty"`
	// FSGroupAlways checks every file, even when the volume's root is right.
	FSGroupAlways bool `json:"fsGroupAlways,omitempty"`
	// SELinuxLabel is a whole file context. It is ignored where SELinux is off.
	SELinuxLabel string `json:"seLinuxLabel,omitempty"`
	// ServiceAccount is only passed on, to drivers that ask for pod information.
	ServiceAccount string `json:"serviceAccount,omitempty"`
	// RequireMount makes each hostPath or local directory wait to be a mount point.
	RequireMount bool `json:"requireMount,omitempty"`
	// Owner ties the workload to a mount namespace: belay deletes the workload
	// once that has no process.
	Owner *Owner `json:"owner,omitempty"`
}

// Owner identifies a mount namespace on the workload's node.
type Owner struct {
	Boot string `json:"boot"`
	// MountNamespace and PIDNamespace are inode numbers.
	MountNamespace uint64 `json:"mountNamespace"`
	PIDNamespace   uint64 `json:"pidNamespace"`
	// MountNamespaceID is never used twice in a boot. Older kernels give none.
	MountNamespaceID uint64 `json:"mountNamespaceID,omitempty"`
}

// WorkloadVolume is one volume of a workload. Exactly one source is set.
type WorkloadVolume struct {
	Name     string `json:"name"`
	ReadOnly bool   `json:"readOnly,omitempty"`

	Claim     string     `json:"claim,omitempty"`
	EmptyDir  *EmptyDir  `json:"emptyDir,omitempty"`
	HostPath  *HostPath  `json:"hostPath,omitempty"`
	NFS       *NFS       `json:"nfs,omitempty"`
	Secret    *Files     `json:"secret,omitempty"`
	ConfigMap *Files     `json:"configMap,omitempty"`
	CSI       *InlineCSI `json:"csi,omitempty"`
}

// EmptyDir is scratch space that is deleted with its workload.
type EmptyDir struct {
	Memory bool `json:"memory,omitempty"`
	// Size, in bytes, is enforced in memory only.
	Size int64 `json:"size,omitempty"`
}

// HostPath is a path on the node, with the mounts beneath it.
type HostPath struct {
	Path string `json:"path"`
	// Type takes Kubernetes' values, such as Directory and FileOrCreate.
	Type string `json:"type,omitempty"`
}

// NFS is an export of an NFS server.
type NFS struct {
	Server string `json:"server"`
	Path   string `json:"path"`
}

// Files presents the values of a secret or config map as files.
type Files struct {
	Name string `json:"name"`
	// Items picks keys and names their files. Without it every key is a file.
	Items []FileItem `json:"items,omitempty"`
	// Mode defaults to 0644.
	Mode     *uint32 `json:"mode,omitempty"`
	Optional bool    `json:"optional,omitempty"`
}

// FileItem puts one key at a relative path.
type FileItem struct {
	Key  string  `json:"key"`
	Path string  `json:"path"`
	Mode *uint32 `json:"mode,omitempty"`
}

// InlineCSI is a volume that a CSI driver makes when it publishes it, and that
// lasts as long as its workload.
type InlineCSI struct {
	Driver     string            `json:"driver"`
	FSType     string            `json:"fsType,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
	// Secret is in the workload's namespace.
	Secret string `json:"secret,omitempty"`
}

// Mount says where `belay run` puts a volume.
type Mount struct {
	Container string `json:"container,omitempty"`
	Volume    string `json:"volume"`
	Path      string `json:"path"`
	SubPath   string `json:"subPath,omitempty"`
	ReadOnly  bool   `json:"readOnly,omitempty"`
	// Propagation and Recursion are Kubernetes' mountPropagation and recursiveReadOnly.
	Propagation Propagation `json:"propagation,omitempty"`
	Recursion   Recursion   `json:"recursion,omitempty"`
	// Device marks a raw block volume.
	Device bool `json:"device,omitempty"`
}

// WorkloadStatus is a workload's status and that of each of its volumes.
type WorkloadStatus struct {
	Status
	Volumes []WorkloadVolumeStatus `json:"volumes,omitempty"`
}

// Step is a point on a volume's way up or down.
type Step string

// The steps, in order.
const (
	StepProvision Step = "provision"
	StepAttach    Step = "attach"
	StepHold      Step = "hold"
	StepStage     Step = "stage"
	StepPublish   Step = "publish"
	StepReady     Step = "ready"
	StepUnpublish Step = "unpublish"
	StepUnstage   Step = "unstage"
	StepRelease   Step = "release"
	StepDetach    Step = "detach"
	StepReleased  Step = "released"
	// StepUnknown is a volume that belay leaves as it is, for want of knowledge.
	StepUnknown Step = "unknown"
)

// WorkloadVolumeStatus says how far one volume of a workload has come.
type WorkloadVolumeStatus struct {
	Name string `json:"name"`
	Step Step   `json:"step"`
	// Reason says why the step is not done, or what is wrong with a ready volume.
	Reason string `json:"reason,omitempty"`
	// Refused is as in [Status].
	Refused bool `json:"refused,omitempty"`
	// Path is where the volume is on its node, once it is ready.
	Path string `json:"path,omitempty"`
	// SubPaths gives the path on the node of each subPath that a mount names.
	SubPaths map[string]string `json:"subPaths,omitempty"`
	// NeedsRestart is when the volume's mount was found dead or gone. A process
	// that started before then must be restarted to see the new one.
	NeedsRestart time.Time `json:"needsRestart,omitzero"`
}
