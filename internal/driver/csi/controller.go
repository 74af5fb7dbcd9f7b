package csi

import (
	"context"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
)

const (
	pageSize     = 500
	listAttempts = 3
)

func (c client) controllerFor(method string, secrets model.Secrets) (*controllerService, error) {
	if c.controller == nil {
		return nil, c.absent(method, "controller")
	}
	return c.controller.controller, checkSecrets(method, secrets)
}

func (s *controllerService) countsWriters() bool {
	return s.can[spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER]
}

func (c client) Create(ctx context.Context, r driver.CreateRequest) (model.Created, error) {
	const method = "CreateVolume"
	service, err := c.controllerFor(method, r.Secrets)
	if err != nil {
		return model.Created{}, err
	}
	request := &spec.CreateVolumeRequest{Name: r.Name, Parameters: r.Parameters, Secrets: r.Secrets}
	if r.Size > 0 {
		request.CapacityRange = &spec.CapacityRange{RequiredBytes: r.Size}
	}
	for _, access := range r.AccessModes {
		use := model.DriverVolume{Access: access, Block: r.Block, FSType: r.FSType, MountOptions: r.MountOptions}
		request.VolumeCapabilities = append(request.VolumeCapabilities, capability(use, service.countsWriters()))
	}
	if c.controller.hasTopology() && len(r.Requisite)+len(r.Preferred) > 0 {
		request.AccessibilityRequirements = &spec.TopologyRequirement{
			Requisite: topologies(r.Requisite), Preferred: topologies(r.Preferred),
		}
	}
	answer, err := service.CreateVolume(ctx, request)
	if err != nil {
		return model.Created{}, failure(method, err, r.Secrets, r.MountOptions, r.Parameters)
	}
	volume := answer.GetVolume()
	if volume.GetVolumeId() == "" {
		return model.Created{}, &driver.Error{Message: method + ": the driver reported success but gave no volume ID; see its log"}
	}
	created := model.Created{Handle: volume.GetVolumeId(), Size: max(volume.GetCapacityBytes(), 0), Attributes: volume.GetVolumeContext()}
	if c.controller.hasTopology() {
		for _, topology := range volume.GetAccessibleTopology() {
			created.Topology = append(created.Topology, topology.GetSegments())
		}
	}
	return created, nil
}

func topologies(segments []map[string]string) []*spec.Topology {
	var all []*spec.Topology
	for _, s := range segments {
		all = append(all, &spec.Topology{Segments: s})
	}
	return all
}

func (c client) Delete(ctx context.Context, r driver.DeleteRequest) error {
	const method = "DeleteVolume"
	service, err := c.controllerFor(method, r.Secrets)
	if err != nil {
		return err
	}
	_, err = service.DeleteVolume(ctx, &spec.DeleteVolumeRequest{VolumeId: r.Handle, Secrets: r.Secrets})
	return failure(method, err, r.Secrets, nil)
}

func (c client) Attach(ctx context.Context, r driver.AttachRequest) (map[string]string, error) {
	const method = "ControllerPublishVolume"
	if r.NodeID == "" {
		return nil, rejected(method, "the node has no ID at this driver; start the driver's node service there")
	}
	service, err := c.controllerFor(method, r.Secrets)
	if err != nil {
		return nil, err
	}
	answer, err := service.ControllerPublishVolume(ctx, &spec.ControllerPublishVolumeRequest{
		VolumeId:         r.Volume.Handle,
		NodeId:           r.NodeID,
		VolumeCapability: capability(r.Volume, service.countsWriters()),
		Readonly:         r.Volume.ReadOnly && service.can[spec.ControllerServiceCapability_RPC_PUBLISH_READONLY],
		Secrets:          r.Secrets,
		VolumeContext:    r.Volume.Attributes,
	})
	return answer.GetPublishContext(), failure(method, err, r.Secrets, r.Volume.MountOptions, r.Volume.Attributes)
}

func (c client) Detach(ctx context.Context, r driver.DetachRequest) error {
	const method = "ControllerUnpublishVolume"
	if r.NodeID == "" {
		return rejected(method, "not sent without a node ID, since it would detach the volume from every node")
	}
	service, err := c.controllerFor(method, r.Secrets)
	if err != nil {
		return err
	}
	reason := spec.ControllerUnpublishVolumeRequest_NODE_CLEANUP_SUCCEEDED
	if r.Fenced {
		reason = spec.ControllerUnpublishVolumeRequest_NODE_OUT_OF_SERVICE
	}
	_, err = service.ControllerUnpublishVolume(ctx, &spec.ControllerUnpublishVolumeRequest{
		VolumeId: r.Handle, NodeId: r.NodeID, Secrets: r.Secrets, Reason: reason,
	})
	return failure(method, err, r.Secrets, nil)
}

func (c client) Attachments(ctx context.Context) (map[string][]string, error) {
	const method = "ListVolumes"
	service, err := c.controllerFor(method, nil)
	if err != nil {
		return nil, err
	}
	// A listing without the nodes would show every volume as attached nowhere.
	if !c.info().Lists {
		return nil, &driver.Error{Code: driver.Unimplemented, Message: method + ": the driver does not list where volumes are attached"}
	}
	for attempt := 1; ; attempt++ {
		nodes, err := service.list(ctx)
		if status.Code(err) != codes.Aborted || attempt == listAttempts {
			return nodes, failure(method, err, nil, nil)
		}
	}
}

func (s *controllerService) list(ctx context.Context) (map[string][]string, error) {
	nodes := map[string][]string{}
	tokens := map[string]bool{}
	for token := ""; !tokens[token]; {
		tokens[token] = true
		page, err := s.ListVolumes(ctx, &spec.ListVolumesRequest{MaxEntries: pageSize, StartingToken: token})
		if err != nil {
			return nil, err
		}
		for _, entry := range page.GetEntries() {
			// Pages may repeat a volume.
			if handle := entry.GetVolume().GetVolumeId(); handle != "" {
				ids := append(nodes[handle], entry.GetStatus().GetPublishedNodeIds()...)
				slices.Sort(ids)
				nodes[handle] = slices.Compact(ids)
			}
		}
		token = page.GetNextToken()
		if token == "" {
			return nodes, nil
		}
	}
	return nil, status.Error(codes.Internal, "the driver's pages go round in a circle")
}
