// Package builtin names the drivers and classes that belay has without being
// given any, and says what the planners must know of them.
package builtin

import "github.com/belay-storage/belay/api"

// The names of the built-in drivers. A CSI driver cannot take one.
const (
	// Dir and Disk provision; a volume's handle is the name it was created with.
	Dir  = api.ClassDir
	Disk = api.ClassDisk
	// EmptyDir, Secret and ConfigMap volumes belong to one workload, and their
	// handles are hashes.
	EmptyDir  = "emptydir"
	Secret    = "secret"
	ConfigMap = "configmap"
	// HostPath and Local take AttrPath; NFS takes AttrServer too. Their handles
	// only identify.
	HostPath = "hostpath"
	Local    = "local"
	NFS      = "nfs"
)

// The attributes of built-in volumes.
const (
	AttrPath   = "path"
	AttrType   = "type" // as api.HostPath.Type
	AttrServer = "server"
	AttrMemory = "memory" // "true" for an emptyDir on tmpfs
	AttrSize   = "size"   // bytes, in decimal

	AttrPropagation  = "propagation"  // an api.Propagation
	AttrTopOnly      = "topOnly"      // "true" for api.RecursionDisabled
	AttrLimited      = "limited"      // "true" for a dir volume whose size is enforced
	AttrRequireMount = "requireMount" // "true" if the path must be a mount point
)

// Traits are the facts about a built-in driver that CSI has no words for. A
// CSI driver has none of them.
type Traits struct {
	// NodeLocal volumes cannot be reached from another node, so they need no hold.
	NodeLocal bool
	// Borrowed volumes are views of a filesystem that others may mount too, and
	// belay never takes it away from them.
	Borrowed bool
	// Owned volumes are given the workload's fsGroup and SELinux label.
	Owned bool
	// SELinuxMount drivers make a new filesystem mount, which takes a context.
	SELinuxMount bool
}

var builtIn = map[string]Traits{
	Dir:       {NodeLocal: true, Borrowed: true, Owned: true},
	Disk:      {NodeLocal: true, Owned: true, SELinuxMount: true},
	EmptyDir:  {NodeLocal: true, Borrowed: true, Owned: true},
	Secret:    {NodeLocal: true, Borrowed: true, Owned: true, SELinuxMount: true},
	ConfigMap: {NodeLocal: true, Borrowed: true, Owned: true, SELinuxMount: true},
	HostPath:  {NodeLocal: true, Borrowed: true},
	Local:     {NodeLocal: true, Borrowed: true, Owned: true},
	NFS:       {Borrowed: true, SELinuxMount: true},
}

// Lookup returns the traits of the built-in driver of that name, if there is one.
func Lookup(name string) (Traits, bool) {
	traits, ok := builtIn[name]
	return traits, ok
}

// Classes exist in every cluster, are not stored, and cannot be applied
// or deleted.
var Classes = []api.Class{
	{Meta: api.Meta{Name: api.ClassDir}, Spec: api.ClassSpec{Driver: api.ClassDir, Reclaim: api.Retain}},
	{Meta: api.Meta{Name: api.ClassDisk}, Spec: api.ClassSpec{Driver: api.ClassDisk, Reclaim: api.Retain}},
}
