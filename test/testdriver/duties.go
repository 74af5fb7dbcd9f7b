package testdriver

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var (
	singleWriter = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER.String()
	multiWriter  = csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER.String()
	unknownMode  = csi.VolumeCapability_AccessMode_UNKNOWN.String()
)

func (c *call) multiNode() bool { return strings.HasPrefix(c.Mode, "MULTI_NODE") }

// checkFields holds a request to the fields that the spec requires of it, and to
// the capabilities that the driver advertised.
func (s *server) checkFields(c *call) error {
	setsUp := c.Method == Create || c.Method == Attach || c.Method == Stage || c.Method == Publish
	attaches := c.Method == Attach || c.Method == Detach
	stages := c.Method == Stage || c.Method == Unstage
	invalid := func(what string) error { return c.violate(codes.InvalidArgument, "%s", what) }
	switch {
	case attaches && s.config.NoAttach, stages && s.config.NoStage:
		return c.violate(codes.Unimplemented, "the driver does not advertise this call")
	case c.Volume == "", c.Method == Create && c.Name == "":
		return invalid("no volume ID or name")
	case attaches && c.Node == "":
		return invalid("no node ID")
	case stages && !filepath.IsAbs(c.StagingPath):
		return invalid("no absolute staging path")
	case (c.Method == Publish || c.Method == Unpublish) && !filepath.IsAbs(c.TargetPath):
		return invalid("no absolute target path")
	case setsUp && (c.Mode == "" || c.Mode == unknownMode):
		return invalid("no volume capability with an access mode")
	case !s.config.MultiWriter && (c.Mode == singleWriter || c.Mode == multiWriter):
		return invalid(c.Mode + " without the capability SINGLE_NODE_MULTI_WRITER")
	case !s.config.MountGroup && c.MountGroup != "":
		return invalid("a mount group without the capability VOLUME_MOUNT_GROUP")
	case !s.config.AttachReadOnly && c.Method == Attach && c.ReadOnly:
		return invalid("a read-only attach without the capability PUBLISH_READONLY")
	}
	return nil
}

// change checks a call's fields, and runs it on its volume's state.
func (s *server) change(c *call, work func(*volume) error) error {
	if err := s.checkFields(c); err != nil {
		return err
	}
	return s.backend.update(c.Volume, func(v *volume) error {
		if c.late() {
			// It changes the world, but not what the caller knows and is judged by.
			u := v.on(c.Node)
			attach, stage, targets := u.Attach, u.Stage, maps.Clone(u.Targets)
			defer func() { u.Attach, u.Stage, u.Targets = attach, stage, targets }()
		}
		return work(v)
	})
}

// checkVolume holds a call that sets a volume up to what the volume is.
func (c *call) checkVolume(v *volume) error {
	switch {
	case !v.exists():
		return status.Errorf(codes.NotFound, "there is no volume %q", v.Handle)
	case c.Block != (v.Kind == rawBlock):
		return status.Errorf(codes.InvalidArgument, "the access type does not suit a %s volume", v.Kind)
	}
	for node, u := range v.Nodes {
		steps := []*step{u.Attach, u.Stage}
		for _, target := range u.Targets {
			steps = append(steps, target)
		}
		for _, other := range steps {
			if node != c.Node && other != nil && (!other.MultiNode || !c.multiNode()) {
				return c.violate(codes.FailedPrecondition, "a single-node volume is still in use on %s", node)
			}
		}
	}
	return nil
}

// checkAttached holds a stage or publish to the attach that must come before it.
func (s *server) checkAttached(c *call, v *volume) error {
	if err := c.checkVolume(v); err != nil {
		return err
	}
	u := v.on(c.Node)
	switch {
	case s.config.NoAttach || v.Ephemeral:
		if len(c.PublishContext) > 0 {
			return c.violate(codes.InvalidArgument, "a publish context for a volume with no attach step")
		}
	case !u.Attach.confirmed():
		return c.violate(codes.FailedPrecondition, "the volume has not been attached to %s", c.Node)
	case !maps.Equal(c.PublishContext, u.Attach.Context):
		return c.violate(codes.InvalidArgument, "the publish context is %v, but the attach returned %v", c.PublishContext, u.Attach.Context)
	case !u.Attached:
		return status.Errorf(codes.FailedPrecondition, "the volume's device is not present on %s", c.Node)
	}
	return nil
}

func (c *call) checkDirectory(what, path string) error {
	// A dead mount there is not the caller's failure to make the directory.
	info, err := os.Stat(path)
	if os.IsNotExist(err) || err == nil && !info.IsDir() {
		return c.violate(codes.FailedPrecondition, "the %s %s is not a directory", what, path)
	}
	return err
}

// repeat returns the step that a call makes, or the earlier one that it repeats.
func (c *call) repeat(earlier *step, path string) (*step, error) {
	arguments := fmt.Sprint(c.Mode, c.Block, c.ReadOnly, c.FSType, c.MountFlags, c.MountGroup)
	switch {
	case earlier == nil:
		return &step{Path: path, Arguments: arguments, MultiNode: c.multiNode()}, nil
	case earlier.Path != path:
		return nil, c.violate(codes.FailedPrecondition, "the volume is already staged at %s", earlier.Path)
	case earlier.Arguments != arguments:
		return nil, c.violate(codes.AlreadyExists, "repeated with the arguments %q, after %q", arguments, earlier.Arguments)
	}
	return earlier, nil
}

// confirm notes that a step's work is done, unless a fault will hide that from
// the caller.
func (c *call) confirm(s *step) {
	s.Confirmed = s.Confirmed || c.fault.Code == codes.OK && !c.late()
}
