// Package testdriver is a CSI driver for tests. It makes real mounts, fails a
// caller that breaks the spec, records every call, and stalls, fails or lies on
// request.
//
// Go tests run it with Start. Scripts run Main, which is cmd/testdriver:
//
//	testdriver --backend DIR --socket ROOT/drivers/test.sock &
//	testdriver ctl --backend DIR ready
//	testdriver ctl --backend DIR inject NodeStageVolume --stall --after
//
// The backend directory stands for the storage system. It holds the volumes,
// their state and the record of calls, and several drivers with different node
// IDs may share it. The driver needs Linux 5.12.
package testdriver

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
)

// The defaults of Config.
const (
	DefaultName   = "test.csi.belay"
	DefaultNodeID = "node-1"
)

// ParamFilesystem is the class parameter that, set to "ext4", gives a volume a
// filesystem of its own on a loop device. Without it a volume is a directory.
const ParamFilesystem = "filesystem"

// Method is the name of a CSI call.
type Method string

// The calls that tests most often name. Any other CSI call's name works too.
const (
	Create     Method = "CreateVolume"
	Delete     Method = "DeleteVolume"
	Attach     Method = "ControllerPublishVolume"
	Detach     Method = "ControllerUnpublishVolume"
	Stage      Method = "NodeStageVolume"
	Unstage    Method = "NodeUnstageVolume"
	Publish    Method = "NodePublishVolume"
	Unpublish  Method = "NodeUnpublishVolume"
	Expand     Method = "ControllerExpandVolume"
	NodeExpand Method = "NodeExpandVolume"
	Stats      Method = "NodeGetVolumeStats"
	List       Method = "ListVolumes"
	Probe      Method = "Probe"
)

// changes reports whether the call changes a volume.
func (m Method) changes() bool {
	return slices.Contains([]Method{Create, Delete, Attach, Detach, Stage, Unstage, Publish, Unpublish, Expand, NodeExpand}, m)
}

// Services says which halves of the driver a process serves.
type Services string

// Each half advertises a controller service, as real drivers do, and answers
// UNIMPLEMENTED for the other half.
const (
	Both           Services = "both"
	NodeOnly       Services = "node"
	ControllerOnly Services = "controller"
)

// Staging says what a stage leaves at the staging path.
type Staging string

// The styles of honest drivers.
const (
	MountAtPath  Staging = "path"
	MountNothing Staging = "nothing"
	MountBelow   Staging = "below"
)

// Config chooses what kind of driver to be. The zero value provisions, attaches,
// stages and lists.
type Config struct {
	// Backend and Socket are paths. Start makes up those that are empty.
	Backend, Socket string
	Name, NodeID    string
	Services        Services
	Staging         Staging

	NoAttach, NoStage, NoList bool
	// NoController makes a driver that has no controller service anywhere.
	NoController bool
	// MountGroup, MultiWriter and AttachReadOnly turn on the capabilities
	// VOLUME_MOUNT_GROUP, SINGLE_NODE_MULTI_WRITER and PUBLISH_READONLY.
	MountGroup, MultiWriter, AttachReadOnly bool
	// IgnoreReadOnly publishes every volume writable. ReadOnlyNode makes only the
	// mount of a raw volume's node read-only, and not its device.
	IgnoreReadOnly, ReadOnlyNode bool
	// NeedsMount fails an unpublish or unstage that finds nothing to unmount.
	NeedsMount bool
	// Quota, if set, turns on GET_VOLUME_STATS, and is the size that it reports.
	Quota int64
	// Health, if set, has the driver report what is in its HealthFile.
	Health HealthForm
	// Capacity, if set, is the size of every new volume, whatever was asked for.
	Capacity int64
	// Expansion lets volumes grow, up to MaxSize if that is set. With Offline the
	// controller grows only those that no node has.
	Expansion Expansion
	Offline   bool
	MaxSize   int64

	MaxVolumes int64
	Topology   map[string]string
	// PageSize bounds a page of ListVolumes below what the caller asks for.
	PageSize int
	// Secrets holds, for each call, the secrets that it must carry.
	Secrets map[Method]map[string]string
	// AnyNode permits attaching to nodes on which no driver has run.
	AnyNode bool
	// Sync makes the backend's state survive a power cut, and the driver slow.
	Sync bool
	// Faults are in force from the first call of each process.
	Faults []Fault

	// AllowViolations keeps Start from failing the test for them at its end.
	AllowViolations bool `json:"-"`
	// Prepare may change the command before each start, say to enter a namespace.
	Prepare func(*exec.Cmd) `json:"-"`
}

func (c Config) withDefaults() Config {
	c.Name = cmp.Or(c.Name, DefaultName)
	c.NodeID = cmp.Or(c.NodeID, DefaultNodeID)
	c.Services = cmp.Or(c.Services, Both)
	c.Staging = cmp.Or(c.Staging, MountAtPath)
	if c.NoController {
		c.Services, c.NoAttach = NodeOnly, true
	}
	return c
}

func (c Config) check() error {
	switch {
	case c.Backend == "" || c.Socket == "":
		return errors.New("--backend and --socket are required")
	case !slices.Contains([]Services{Both, NodeOnly, ControllerOnly}, c.Services):
		return fmt.Errorf("--services is %q; use both, node or controller", c.Services)
	case c.Health != "" && c.Health != HealthCalls && (c.Health != HealthCondition || c.Quota == 0):
		return fmt.Errorf("--health is %q; use calls, or condition with --quota", c.Health)
	case !slices.Contains([]Staging{MountAtPath, MountNothing, MountBelow}, c.Staging):
		return fmt.Errorf("--staging is %q; use path, nothing or below", c.Staging)
	case !slices.Contains([]Expansion{"", AtController, OnNode, AtControllerAndNode}, c.Expansion):
		return fmt.Errorf("--expansion is %q; use controller, node or both", c.Expansion)
	}
	return nil
}

func (c Config) backend() backend { return backend{dir: c.Backend, sync: c.Sync} }

// controlSocket tells a node's two halves apart, and keeps out of the directory
// that belay watches.
func (c Config) controlSocket() string {
	name := fileName(c.NodeID)
	if c.Services == ControllerOnly {
		name = "controller-" + name
	}
	return filepath.Join(c.Backend, controlDir, name)
}
