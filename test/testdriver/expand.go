package testdriver

import (
	"context"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Expansion says where a driver grows a volume.
type Expansion string

// The ways to grow. A driver with none cannot.
const (
	// AtController needs no call on the node, and OnNode none at the controller.
	AtController Expansion = "controller"
	OnNode       Expansion = "node"
	// AtControllerAndNode needs both, in that order.
	AtControllerAndNode Expansion = "both"
)

func (e Expansion) atController() bool { return e == AtController || e == AtControllerAndNode }
func (e Expansion) onNode() bool       { return e == OnNode || e == AtControllerAndNode }

func (s *server) expansionCapabilities() []*csi.PluginCapability {
	if s.config.Expansion == "" {
		return nil
	}
	when := csi.PluginCapability_VolumeExpansion_ONLINE
	if s.config.Offline {
		when = csi.PluginCapability_VolumeExpansion_OFFLINE
	}
	return []*csi.PluginCapability{{
		Type: &csi.PluginCapability_VolumeExpansion_{VolumeExpansion: &csi.PluginCapability_VolumeExpansion{Type: when}},
	}}
}

func (s *server) ControllerExpandVolume(ctx context.Context, _ *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	c, answer := callOf(ctx), &csi.ControllerExpandVolumeResponse{NodeExpansionRequired: s.config.Expansion.onNode()}
	return answer, s.change(c, func(v *volume) error {
		switch {
		case !s.config.Expansion.atController():
			return c.violate(codes.Unimplemented, "the driver does not advertise this call")
		case c.Size == 0:
			return c.violate(codes.InvalidArgument, "no capacity range")
		case !v.exists():
			return c.checkVolume(v)
		}
		for node, u := range v.Nodes {
			if s.config.Offline && c.Size > v.Size && (u.Attach != nil || u.mounted()) {
				return c.violate(codes.FailedPrecondition, "the driver grows volumes offline, and this one is in use on %s", node)
			}
		}
		err := s.grow(c, v)
		answer.CapacityBytes = v.Size
		return err
	})
}

// grow changes the size of a volume and of its image. It leaves a filesystem in that as it is.
func (s *server) grow(c *call, v *volume) error {
	switch {
	case c.Size <= v.Size || c.fault.Lie:
		return nil
	case s.config.MaxSize > 0 && c.Size > s.config.MaxSize:
		return status.Errorf(codes.OutOfRange, "a volume has at most %d bytes", s.config.MaxSize)
	}
	if v.Kind != directory {
		if err := os.Truncate(s.backend.path(dataDir, v.Handle), c.Size); err != nil {
			return err
		}
	}
	v.Size = c.Size
	return nil
}

func (s *server) NodeExpandVolume(ctx context.Context, _ *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	c, answer := callOf(ctx), &csi.NodeExpandVolumeResponse{}
	return answer, s.change(c, func(v *volume) error {
		if err := s.checkNodeExpand(c, v); err != nil {
			return err
		}
		if err := s.grow(c, v); err != nil {
			return err
		}
		answer.CapacityBytes, v.NodeSize = v.Size, v.Size
		u, image := v.on(c.Node), s.backend.path(dataDir, v.Handle)
		for _, device := range []string{u.Loop, u.ReadOnlyLoop} {
			if err := growLoop(device, image); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *server) checkNodeExpand(c *call, v *volume) error {
	u := v.on(c.Node)
	staged := u.Stage.confirmed() && u.Stage.Path == c.TargetPath
	switch {
	case !s.config.Expansion.onNode():
		return c.violate(codes.Unimplemented, "the driver does not advertise this call")
	case c.TargetPath == "":
		return c.violate(codes.InvalidArgument, "no volume path")
	case !v.exists():
		return c.checkVolume(v)
	case !staged && u.Targets[c.TargetPath] == nil:
		return c.violate(codes.NotFound, "the volume is neither staged nor published at %s", c.TargetPath)
	case c.StagingPath != "" && (u.Stage == nil || u.Stage.Path != c.StagingPath):
		return c.violate(codes.InvalidArgument, "the volume is not staged at %s", c.StagingPath)
	case s.config.Expansion.atController() && c.Size > v.Size:
		return c.violate(codes.OutOfRange, "the controller has grown the volume only to %d bytes", v.Size)
	default:
		return nil
	}
}

func growLoop(device, image string) error {
	loop := openLoop(device, image)
	if loop == nil {
		return nil
	}
	defer loop.Close()
	return unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_SET_CAPACITY, 0)
}

// Sizes returns the size of a volume, and the size to which a node last grew it.
func (d *Driver) Sizes(handle string) (size, onNode int64) {
	d.tb.Helper()
	d.must(d.Config.backend().update(handle, func(v *volume) error {
		size, onNode = v.Size, v.NodeSize
		return nil
	}))
	return size, onNode
}
