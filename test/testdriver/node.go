package testdriver

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
)

const (
	ephemeralKey = "csi.storage.k8s.io/ephemeral"
	stagedBelow  = "mount"
)

func (s *server) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	answer := &csi.NodeGetCapabilitiesResponse{}
	for rpc, on := range map[csi.NodeServiceCapability_RPC_Type]bool{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME:     !s.config.NoStage,
		csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP:       s.config.MountGroup,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER: s.config.MultiWriter,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS:         s.config.Quota > 0,
		csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH:        s.config.Health == HealthCalls,
		nodeCondition: s.config.Health == HealthCondition,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME: s.config.Expansion.onNode(),
	} {
		if on {
			answer.Capabilities = append(answer.Capabilities, &csi.NodeServiceCapability{
				Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: rpc}},
			})
		}
	}
	return answer, nil
}

func (s *server) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	answer := &csi.NodeGetInfoResponse{NodeId: s.config.NodeID, MaxVolumesPerNode: s.config.MaxVolumes}
	if len(s.config.Topology) > 0 {
		answer.AccessibleTopology = &csi.Topology{Segments: s.config.Topology}
	}
	return answer, nil
}

// stagedAt returns where a stage mounts the volume, or "" if it mounts nothing.
func (s *server) stagedAt(c *call, v *volume) string {
	switch {
	case s.config.NoStage || s.config.Staging == MountNothing || v.Ephemeral || v.Kind == rawBlock:
		return ""
	case s.config.Staging == MountBelow:
		return filepath.Join(c.StagingPath, stagedBelow)
	}
	return c.StagingPath
}

func (s *server) NodeStageVolume(ctx context.Context, _ *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	c := callOf(ctx)
	return &csi.NodeStageVolumeResponse{}, s.change(c, func(v *volume) error {
		if err := s.checkAttached(c, v); err != nil {
			return err
		}
		if err := c.checkDirectory("staging path", c.StagingPath); err != nil {
			return err
		}
		u := v.on(c.Node)
		stage, err := c.repeat(u.Stage, c.StagingPath)
		if err != nil {
			return err
		}
		u.Stage = stage
		if at := s.stagedAt(c, v); at != "" && !c.fault.Lie {
			if err := s.mountVolume(c, v, at); err != nil {
				return err
			}
		}
		c.confirm(stage)
		return nil
	})
}

func (s *server) NodeUnstageVolume(ctx context.Context, _ *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	c := callOf(ctx)
	return &csi.NodeUnstageVolumeResponse{}, s.change(c, func(v *volume) error {
		u := v.on(c.Node)
		if u.Stage != nil && u.Stage.Path != c.StagingPath {
			return nil
		}
		if len(u.Targets) > 0 && !c.late() {
			return c.violate(codes.FailedPrecondition, "the volume is still published at %v", slices.Sorted(maps.Keys(u.Targets)))
		}
		if at := s.stagedAt(c, v); at != "" && !c.fault.Lie {
			err := s.takeDown(at)
			if err == nil && at != c.StagingPath {
				err = removeIfThere(at)
			}
			if err != nil {
				return err
			}
		}
		u.Stage = nil
		return s.letGo(c, v)
	})
}

func (s *server) NodePublishVolume(ctx context.Context, _ *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	c := callOf(ctx)
	return &csi.NodePublishVolumeResponse{}, s.change(c, func(v *volume) error {
		if err := c.checkDirectory("target's parent", filepath.Dir(c.TargetPath)); err != nil {
			return err
		}
		if c.VolumeContext[ephemeralKey] == "true" && !v.exists() {
			k, err := c.kind(c.VolumeContext)
			if err == nil {
				err = s.backend.allocate(v, k, defaultSize)
			}
			if err != nil {
				return err
			}
			v.Ephemeral = true
		}
		if err := s.checkPublish(c, v); err != nil {
			return err
		}
		u := v.on(c.Node)
		publish, err := c.repeat(u.Targets[c.TargetPath], c.TargetPath)
		if err != nil {
			return err
		}
		u.Targets[c.TargetPath] = publish
		if c.fault.Lie {
			return nil
		}
		at := s.stagedAt(c, v)
		if at == "" {
			return s.mountVolume(c, v, c.TargetPath)
		}
		// Like many real drivers, it trusts that the stage's mount is still there.
		if err := errors.Join(os.MkdirAll(at, 0o755), os.MkdirAll(c.TargetPath, 0o755)); err != nil {
			return err
		}
		return bind(at, c.TargetPath, s.mountOptions(c))
	})
}

func (s *server) checkPublish(c *call, v *volume) error {
	if err := s.checkAttached(c, v); err != nil {
		return err
	}
	u := v.on(c.Node)
	// Real drivers let SINGLE_NODE_WRITER have many targets, since Kubernetes relies on it.
	for path, target := range u.Targets {
		if path != c.TargetPath && (c.Mode == singleWriter || strings.HasPrefix(target.Arguments, singleWriter)) {
			return c.violate(codes.FailedPrecondition, "a single-writer volume is already published at %s", path)
		}
	}
	switch {
	case s.config.NoStage || v.Ephemeral:
		return nil
	case !u.Stage.confirmed():
		return c.violate(codes.FailedPrecondition, "the volume has not been staged on %s", c.Node)
	case u.Stage.Path != c.StagingPath:
		return c.violate(codes.FailedPrecondition, "the staging path is %q, but the volume was staged at %s", c.StagingPath, u.Stage.Path)
	}
	return c.checkDirectory("staging path", c.StagingPath)
}

func (s *server) NodeUnpublishVolume(ctx context.Context, _ *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	c := callOf(ctx)
	return &csi.NodeUnpublishVolumeResponse{}, s.change(c, func(v *volume) error {
		if !c.fault.Lie {
			if err := s.takeDown(c.TargetPath); err != nil {
				return err
			}
			// Files that were written while nothing was mounted are left for the caller.
			if err := removeIfThere(c.TargetPath); err != nil && !os.IsExist(err) {
				return err
			}
		}
		delete(v.on(c.Node).Targets, c.TargetPath)
		return s.letGo(c, v)
	})
}

// letGo frees what a volume takes on this node, once nothing of it is mounted.
func (s *server) letGo(c *call, v *volume) error {
	u := v.on(c.Node)
	if u.mounted() || c.fault.Lie {
		return nil
	}
	image := s.backend.path(dataDir, v.Handle)
	if err := errors.Join(detachLoop(&u.Loop, image), detachLoop(&u.ReadOnlyLoop, image)); err != nil || !v.Ephemeral {
		return err
	}
	return s.backend.destroy(v)
}
