package testdriver

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
)

const recordFile = "calls.jsonl"

// Call is the record of one call. It holds no secret's value.
type Call struct {
	ID     string
	Method Method
	// Volume is the handle, also for a CreateVolume, whose name is in Name.
	Volume string `json:",omitempty"`
	Name   string `json:",omitempty"`
	// Node is the node that served a node call, or that a controller call named.
	Node        string `json:",omitempty"`
	StagingPath string `json:",omitempty"`
	// TargetPath is also the volume's path in a NodeExpandVolume, and Size what an expand asks for.
	TargetPath string `json:",omitempty"`
	Size       int64  `json:",omitempty"`

	// Mode is the access mode and Reason the detach reason, as CSI spells them.
	Mode           string            `json:",omitempty"`
	Reason         string            `json:",omitempty"`
	Block          bool              `json:",omitempty"`
	ReadOnly       bool              `json:",omitempty"`
	FSType         string            `json:",omitempty"`
	MountFlags     []string          `json:",omitempty"`
	MountGroup     string            `json:",omitempty"`
	Parameters     map[string]string `json:",omitempty"`
	VolumeContext  map[string]string `json:",omitempty"`
	PublishContext map[string]string `json:",omitempty"`
	SecretKeys     []string          `json:",omitempty"`

	Start time.Time
	// End is zero while the call runs, and for ever if its driver was killed.
	End   time.Time  `json:",omitzero"`
	Code  codes.Code `json:",omitempty"`
	Error string     `json:",omitempty"`
	// Violation is the duty that the caller broke, if any.
	Violation string `json:",omitempty"`
}

// OK reports whether the call has ended in success.
func (c Call) OK() bool { return !c.End.IsZero() && c.Code == codes.OK }

func (c Call) String() string {
	result := c.Code.String()
	if c.End.IsZero() {
		result = "unfinished"
	}
	words := []string{string(c.Method), c.Volume, c.Node, result, c.Error}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}

// HandleFor returns the handle that CreateVolume gives the volume of a name.
func HandleFor(name string) string { return "vol-" + digest(name) }

// describe reads what the requests have in common.
func describe(method Method, request proto.Message) (c Call, secrets map[string]string) {
	c.Method = method
	if r, ok := request.(interface{ GetVolumeId() string }); ok {
		c.Volume = r.GetVolumeId()
	}
	if r, ok := request.(interface{ GetSecrets() map[string]string }); ok {
		secrets = r.GetSecrets()
		c.SecretKeys = slices.Sorted(maps.Keys(secrets))
	}
	var capability *csi.VolumeCapability
	switch r := request.(type) {
	case *csi.CreateVolumeRequest:
		c.Name, c.Volume, c.Parameters = r.Name, HandleFor(r.Name), r.Parameters
		if len(r.VolumeCapabilities) > 0 {
			capability = r.VolumeCapabilities[0]
		}
	case *csi.ControllerPublishVolumeRequest:
		capability, c.Node, c.ReadOnly, c.VolumeContext = r.VolumeCapability, r.NodeId, r.Readonly, r.VolumeContext
	case *csi.ControllerUnpublishVolumeRequest:
		c.Node, c.Reason = r.NodeId, r.Reason.String()
	case *csi.NodeStageVolumeRequest:
		capability, c.StagingPath = r.VolumeCapability, r.StagingTargetPath
		c.VolumeContext, c.PublishContext = r.VolumeContext, r.PublishContext
	case *csi.NodeUnstageVolumeRequest:
		c.StagingPath = r.StagingTargetPath
	case *csi.NodePublishVolumeRequest:
		capability, c.StagingPath, c.TargetPath, c.ReadOnly = r.VolumeCapability, r.StagingTargetPath, r.TargetPath, r.Readonly
		c.VolumeContext, c.PublishContext = r.VolumeContext, r.PublishContext
	case *csi.NodeUnpublishVolumeRequest:
		c.TargetPath = r.TargetPath
	case *csi.ControllerExpandVolumeRequest:
		capability, c.Size = r.VolumeCapability, r.CapacityRange.GetRequiredBytes()
	case *csi.NodeExpandVolumeRequest:
		capability, c.Size = r.VolumeCapability, r.CapacityRange.GetRequiredBytes()
		c.StagingPath, c.TargetPath = r.StagingTargetPath, r.VolumePath
	}
	if capability != nil {
		mount := capability.GetMount()
		c.Mode, c.Block = capability.GetAccessMode().GetMode().String(), capability.GetBlock() != nil
		c.FSType, c.MountFlags, c.MountGroup = mount.GetFsType(), mount.GetMountFlags(), mount.GetVolumeMountGroup()
	}
	return c, secrets
}

func (b backend) openRecord() (*os.File, error) {
	return os.OpenFile(filepath.Join(b.dir, recordFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
}

// write appends in one system call, which keeps the lines of several processes
// apart. The newline comes first to end a line that a power cut tore.
func (c Call) write(record *os.File) error {
	line, err := json.Marshal(c)
	if err == nil {
		_, err = record.Write(append([]byte{'\n'}, line...))
	}
	return err
}

// calls returns the latest word on each call that keep accepts, in the order of
// their starts.
func (b backend) calls(keep func(Call) bool) ([]Call, error) {
	data, err := os.ReadFile(filepath.Join(b.dir, recordFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var calls []Call
	index := map[string]int{}
	for line := range bytes.Lines(data) {
		var c Call
		if json.Unmarshal(line, &c) != nil {
			continue // torn, or still being written
		}
		if i, seen := index[c.ID]; seen {
			calls[i] = c
		} else {
			index[c.ID] = len(calls)
			calls = append(calls, c)
		}
	}
	return slices.DeleteFunc(calls, func(c Call) bool { return !keep(c) }), nil
}

// ofMethods accepts calls of the methods or, given none, all that change a volume.
func ofMethods(methods []Method) func(Call) bool {
	return func(c Call) bool {
		return slices.Contains(methods, c.Method) || len(methods) == 0 && c.Method.changes()
	}
}

func violating(c Call) bool { return c.Violation != "" }
