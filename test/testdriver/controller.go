package testdriver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const tokenPrefix = "after:"

func (s *server) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	answer := &csi.ControllerGetCapabilitiesResponse{}
	for rpc, on := range map[csi.ControllerServiceCapability_RPC_Type]bool{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME:         true,
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME:     !s.config.NoAttach,
		csi.ControllerServiceCapability_RPC_PUBLISH_READONLY:             s.config.AttachReadOnly,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES:                 !s.config.NoList,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES: !s.config.NoList && !s.config.NoAttach,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER:     s.config.MultiWriter,
		csi.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH:            s.config.Health == HealthCalls,
		csi.ControllerServiceCapability_RPC_GET_VOLUME:                   s.config.Health == HealthCondition,
		controllerCondition: s.config.Health == HealthCondition,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME: s.config.Expansion.atController(),
	} {
		if on {
			answer.Capabilities = append(answer.Capabilities, &csi.ControllerServiceCapability{
				Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}},
			})
		}
	}
	return answer, nil
}

func (s *server) CreateVolume(ctx context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	c, answer := callOf(ctx), &csi.CreateVolumeResponse{}
	return answer, s.change(c, func(v *volume) error {
		k, err := c.kind(r.Parameters)
		least, most := r.CapacityRange.GetRequiredBytes(), r.CapacityRange.GetLimitBytes()
		switch {
		case err != nil || c.fault.Lie:
			return err
		case r.VolumeContentSource != nil:
			return status.Error(codes.InvalidArgument, "the driver cannot clone or restore")
		case r.AccessibilityRequirements != nil && len(s.config.Topology) == 0:
			return c.violate(codes.InvalidArgument, "a topology without the capability VOLUME_ACCESSIBILITY_CONSTRAINTS")
		case !v.exists():
			if err := s.backend.allocate(v, k, cmp.Or(s.config.Capacity, least, most, defaultSize)); err != nil {
				return err
			}
			v.Context, v.Topology = map[string]string{"name": r.Name}, s.config.Topology
			if asked := slices.Concat(r.AccessibilityRequirements.GetPreferred(), r.AccessibilityRequirements.GetRequisite()); len(asked) > 0 {
				v.Topology = asked[0].Segments
			}
		case v.Kind != k || v.Size < least || most > 0 && v.Size > most:
			return status.Errorf(codes.AlreadyExists, "it exists as a %s volume of %d bytes", v.Kind, v.Size)
		}
		answer.Volume = v.describe()
		return nil
	})
}

func (c *call) kind(parameters map[string]string) (kind, error) {
	switch filesystem := parameters[ParamFilesystem]; {
	case c.Block:
		return rawBlock, nil
	case filesystem == "":
		return directory, nil
	case filesystem == string(ext4):
		return ext4, nil
	default:
		return "", status.Errorf(codes.InvalidArgument, "the parameter %s is %q; only ext4 is known", ParamFilesystem, filesystem)
	}
}

func (v *volume) describe() *csi.Volume {
	described := &csi.Volume{VolumeId: v.Handle, CapacityBytes: v.Size, VolumeContext: v.Context}
	if len(v.Topology) > 0 {
		described.AccessibleTopology = []*csi.Topology{{Segments: v.Topology}}
	}
	return described
}

func (s *server) DeleteVolume(ctx context.Context, _ *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	c := callOf(ctx)
	return &csi.DeleteVolumeResponse{}, s.change(c, func(v *volume) error {
		for node, u := range v.Nodes {
			if u.Attach != nil || u.mounted() {
				return c.violate(codes.FailedPrecondition, "the volume is still in use on %s", node)
			}
		}
		if nodes := v.attachedTo(); len(nodes) > 0 {
			return status.Errorf(codes.FailedPrecondition, "the volume is attached to %s", nodes[0])
		}
		if c.fault.Lie {
			return nil
		}
		return s.backend.destroy(v)
	})
}

func (s *server) ControllerPublishVolume(ctx context.Context, _ *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	c, answer := callOf(ctx), &csi.ControllerPublishVolumeResponse{}
	return answer, s.change(c, func(v *volume) error {
		if err := c.checkVolume(v); err != nil {
			return err
		}
		for _, node := range v.attachedTo() {
			if node != c.Node && !c.multiNode() {
				return status.Errorf(codes.FailedPrecondition, "the volume is attached to %s", node)
			}
		}
		u := v.on(c.Node)
		attach, err := c.repeat(u.Attach, "")
		if err == nil {
			err = s.admit(c, v)
		}
		if err != nil {
			return err
		}
		// Each attachment has a context of its own, so that a stale one is caught.
		if attach.Context == nil {
			attach.Context = map[string]string{"node": c.Node, "attachment": rand.Text()}
		}
		c.confirm(attach)
		u.Attach, u.Attached = attach, u.Attached || !c.fault.Lie
		answer.PublishContext = attach.Context
		return nil
	})
}

// admit checks that a node exists, can reach the volume and has room for it.
func (s *server) admit(c *call, v *volume) error {
	node, err := s.backend.node(c.Node)
	switch {
	case errors.Is(err, fs.ErrNotExist) && s.config.AnyNode:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return status.Errorf(codes.NotFound, "there is no node %q", c.Node)
	case err != nil:
		return err
	}
	for key, value := range v.Topology {
		if node.Topology[key] != value {
			return c.violate(codes.FailedPrecondition, "the volume is in %s=%s, and %s is not", key, value, c.Node)
		}
	}
	if node.MaxVolumes == 0 || c.late() {
		return nil
	}
	if room, err := s.backend.takeSlot(c.Node, v.Handle, node.MaxVolumes); room || err != nil {
		return err
	}
	return c.violate(codes.ResourceExhausted, "%s already has its %d volumes", c.Node, node.MaxVolumes)
}

func (s *server) ControllerUnpublishVolume(ctx context.Context, r *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	c := callOf(ctx)
	return &csi.ControllerUnpublishVolumeResponse{}, s.change(c, func(v *volume) error {
		u := v.on(c.Node)
		if r.Reason == csi.ControllerUnpublishVolumeRequest_NODE_OUT_OF_SERVICE {
			u.forgetMounts()
		}
		if u.mounted() && !c.late() {
			return c.violate(codes.FailedPrecondition, "the volume is still staged or published on %s", c.Node)
		}
		u.Attach, u.Attached = nil, u.Attached && c.fault.Lie
		return s.backend.freeSlot(c.Node, v.Handle)
	})
}

func (s *server) ValidateVolumeCapabilities(ctx context.Context, r *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	c, answer := callOf(ctx), &csi.ValidateVolumeCapabilitiesResponse{}
	if len(r.VolumeCapabilities) == 0 {
		return nil, c.violate(codes.InvalidArgument, "no volume capabilities")
	}
	return answer, s.change(c, func(v *volume) error {
		if !v.exists() {
			return c.checkVolume(v)
		}
		for _, capability := range r.VolumeCapabilities {
			if (capability.GetBlock() != nil) != (v.Kind == rawBlock) {
				answer.Message = "the access type does not suit the volume"
				return nil
			}
		}
		answer.Confirmed = &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.VolumeCapabilities}
		return nil
	})
}

func (s *server) ListVolumes(ctx context.Context, r *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	c, answer := callOf(ctx), &csi.ListVolumesResponse{}
	after, valid := strings.CutPrefix(r.StartingToken, tokenPrefix)
	switch {
	case s.config.NoList:
		return nil, c.violate(codes.Unimplemented, "the driver does not advertise this call")
	case r.StartingToken != "" && !valid:
		return nil, status.Error(codes.Aborted, "the starting token is not valid")
	case c.fault.Lie:
		return answer, nil
	}
	limit := int(r.MaxEntries)
	if size := s.config.PageSize; size > 0 && (limit == 0 || size < limit) {
		limit = size
	}
	volumes, next, err := s.backend.page(after, limit)
	for _, v := range volumes {
		answer.Entries = append(answer.Entries, &csi.ListVolumesResponse_Entry{
			Volume: v.describe(),
			Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: v.attachedTo()},
		})
	}
	if next != "" {
		answer.NextToken = tokenPrefix + next
	}
	return answer, err
}
