package csi

import (
	"context"
	"strconv"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
)

func (c client) nodeFor(method string, secrets model.Secrets) (*nodeService, error) {
	if c.node == nil {
		return nil, c.absent(method, "node")
	}
	return c.node.node, checkSecrets(method, secrets)
}

func (c client) Stage(ctx context.Context, r driver.MountRequest) error {
	const method = "NodeStageVolume"
	service, err := c.nodeFor(method, r.Secrets)
	if err != nil {
		return err
	}
	_, err = service.NodeStageVolume(ctx, &spec.NodeStageVolumeRequest{
		VolumeId:          r.Volume.Handle,
		PublishContext:    r.AttachContext,
		StagingTargetPath: r.StagingPath,
		VolumeCapability:  service.capability(r),
		Secrets:           r.Secrets,
		VolumeContext:     r.Volume.Attributes,
	})
	return failure(method, err, r.Secrets, r.Volume.MountOptions, r.Volume.Attributes, r.AttachContext)
}

func (c client) Unstage(ctx context.Context, r driver.UnmountRequest) error {
	const method = "NodeUnstageVolume"
	service, err := c.nodeFor(method, nil)
	if err != nil {
		return err
	}
	_, err = service.NodeUnstageVolume(ctx, &spec.NodeUnstageVolumeRequest{VolumeId: r.Handle, StagingTargetPath: r.Path})
	return markRefusal(err, failure(method, err, nil, nil))
}

func (c client) Publish(ctx context.Context, r driver.MountRequest) error {
	const method = "NodePublishVolume"
	service, err := c.nodeFor(method, r.Secrets)
	if err != nil {
		return err
	}
	_, err = service.NodePublishVolume(ctx, &spec.NodePublishVolumeRequest{
		VolumeId:          r.Volume.Handle,
		PublishContext:    r.AttachContext,
		StagingTargetPath: r.StagingPath,
		TargetPath:        r.TargetPath,
		VolumeCapability:  service.capability(r),
		Readonly:          r.ReadOnly || r.Volume.ReadOnly,
		Secrets:           r.Secrets,
		VolumeContext:     r.Volume.Attributes,
	})
	return failure(method, err, r.Secrets, r.Volume.MountOptions, r.Volume.Attributes, r.AttachContext)
}

func (c client) Unpublish(ctx context.Context, r driver.UnmountRequest) error {
	const method = "NodeUnpublishVolume"
	service, err := c.nodeFor(method, nil)
	if err != nil {
		return err
	}
	_, err = service.NodeUnpublishVolume(ctx, &spec.NodeUnpublishVolumeRequest{VolumeId: r.Handle, TargetPath: r.Path})
	return markRefusal(err, failure(method, err, nil, nil))
}

func (s *nodeService) capability(r driver.MountRequest) *spec.VolumeCapability {
	c := capability(r.Volume, s.can[spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER])
	if mount := c.GetMount(); mount != nil && r.Group != nil && s.can[spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP] {
		mount.VolumeMountGroup = strconv.FormatInt(*r.Group, 10)
	}
	return c
}

// capability says how a volume is used. countsWriters is set for a service that
// can tell one writer on a node from several.
func capability(v model.DriverVolume, countsWriters bool) *spec.VolumeCapability {
	mode := spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	switch {
	case v.Access == api.ReadWriteMany:
		mode = spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	case v.Access == api.ReadOnlyMany:
		mode = spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	case countsWriters && v.Access == api.ReadWriteOncePod:
		mode = spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	case countsWriters:
		mode = spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	}
	c := &spec.VolumeCapability{AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode}}
	if v.Block {
		c.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
	} else {
		c.AccessType = &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{FsType: v.FSType, MountFlags: v.MountOptions}}
	}
	return c
}
