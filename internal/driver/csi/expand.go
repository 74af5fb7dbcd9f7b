package csi

import (
	"context"
	"fmt"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
)

// Expand implements driver.Expander. A driver that grows volumes only on their nodes
// is not called.
func (c client) Expand(ctx context.Context, r driver.ExpandRequest) (model.Expanded, error) {
	const method = "ControllerExpandVolume"
	if info := c.info(); !info.Expands && !info.NeedsController {
		return model.Expanded{OnNode: true, OnlyOnNode: true}, nil
	}
	service, err := c.controllerFor(method, r.Secrets)
	if err != nil {
		return model.Expanded{}, err
	}
	answer, err := service.ControllerExpandVolume(ctx, &spec.ControllerExpandVolumeRequest{
		VolumeId:         r.Volume.Handle,
		CapacityRange:    &spec.CapacityRange{RequiredBytes: r.Size},
		VolumeCapability: capability(r.Volume, service.countsWriters()),
		Secrets:          r.Secrets,
	})
	if err != nil {
		return model.Expanded{}, expandFailure(method, err, r.Secrets, r.Volume)
	}
	size := max(answer.GetCapacityBytes(), 0)
	if size > 0 && size < r.Size {
		return model.Expanded{}, rejected(method, fmt.Sprintf("the driver reported success, but gave the volume only %s; see its log", bytesize.Format(size)))
	}
	return model.Expanded{Size: size, OnNode: answer.GetNodeExpansionRequired()}, nil
}

// ExpandOnNode implements driver.NodeExpander.
func (c client) ExpandOnNode(ctx context.Context, r driver.ExpandOnNodeRequest) error {
	const method = "NodeExpandVolume"
	service, err := c.nodeFor(method, r.Secrets)
	// A driver may ask for this call though it lacks it, and grow the filesystem as it mounts it.
	if err != nil || !service.can[spec.NodeServiceCapability_RPC_EXPAND_VOLUME] {
		return err
	}
	_, err = service.NodeExpandVolume(ctx, &spec.NodeExpandVolumeRequest{
		VolumeId:          r.Volume.Handle,
		VolumePath:        r.Path,
		StagingTargetPath: r.StagingPath,
		CapacityRange:     &spec.CapacityRange{RequiredBytes: r.Size},
		VolumeCapability:  service.capability(driver.MountRequest{Volume: r.Volume}),
		Secrets:           r.Secrets,
	})
	return expandFailure(method, err, r.Secrets, r.Volume)
}

// expandFailure knows that for both calls FAILED_PRECONDITION means a volume in use.
func expandFailure(method string, err error, secrets model.Secrets, volume model.DriverVolume) error {
	failed := failure(method, err, secrets, volume.MountOptions, volume.Attributes)
	if status.Code(err) == codes.FailedPrecondition {
		return &driver.Error{Code: driver.InUse, Message: failed.Error()}
	}
	return failed
}
