package testdriver

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// HealthForm says how a driver reports the health of its volumes.
type HealthForm string

const (
	// HealthCondition is the VolumeCondition of CSI before 1.13. It needs a Quota.
	HealthCondition HealthForm = "condition"
	// HealthCalls are the calls that replaced it.
	HealthCalls HealthForm = "calls"
)

// The capabilities that the bindings no longer name.
const (
	nodeCondition       csi.NodeServiceCapability_RPC_Type       = 4
	controllerCondition csi.ControllerServiceCapability_RPC_Type = 11
)

// HealthFile is where a test says what a service reports of every volume: a line for
// each trouble, such as "DEGRADED one path is down".
func HealthFile(backend string, service Services) string {
	return filepath.Join(backend, "health-"+string(service))
}

func (s *server) health(handle string, service Services) *csi.VolumeHealth {
	health := &csi.VolumeHealth{VolumeId: handle}
	text, _ := os.ReadFile(HealthFile(s.config.Backend, service)) // without it, all is well
	for line := range strings.Lines(string(text)) {
		name, message, _ := strings.Cut(strings.TrimSpace(line), " ")
		state, known := csi.VolumeHealthErrorType_value[name]
		if !known {
			state = 99 // as from a later version of CSI
		}
		health.HealthStatuses = append(health.HealthStatuses,
			&csi.VolumeHealth_VolumeHealthEntry{Status: csi.VolumeHealthErrorType(state), Reason: "Injected", Message: message})
	}
	return health
}

// addCondition encodes a VolumeCondition as field 2 of a message.
func (s *server) addCondition(message proto.Message, service Services) {
	if s.config.Health != HealthCondition {
		return
	}
	var condition []byte
	text := "all is well"
	if troubles := s.health("", service).HealthStatuses; len(troubles) > 0 {
		condition, text = protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), 1), troubles[0].Message
	}
	condition = protowire.AppendString(protowire.AppendTag(condition, 2, protowire.BytesType), text)
	message.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 2, protowire.BytesType), condition))
}

func (s *server) checkHealthCall(ctx context.Context, form HealthForm, handle string) error {
	switch c := callOf(ctx); {
	case s.config.Health != form:
		return c.violate(codes.Unimplemented, "the driver lacks the capability for %s", c.Method)
	case handle == "":
		return c.violate(codes.InvalidArgument, "a volume is required")
	default:
		return nil
	}
}

func (s *server) NodeGetVolumeHealth(ctx context.Context, r *csi.NodeGetVolumeHealthRequest) (*csi.NodeGetVolumeHealthResponse, error) {
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: s.health(r.VolumeId, NodeOnly)}, s.checkHealthCall(ctx, HealthCalls, r.VolumeId)
}

func (s *server) ControllerGetVolumeHealth(ctx context.Context, r *csi.ControllerGetVolumeHealthRequest) (*csi.ControllerGetVolumeHealthResponse, error) {
	answer := &csi.ControllerGetVolumeHealthResponse{VolumeHealth: s.health(r.VolumeId, ControllerOnly)}
	return answer, s.checkHealthCall(ctx, HealthCalls, r.VolumeId)
}

func (s *server) ControllerGetVolume(ctx context.Context, r *csi.ControllerGetVolumeRequest) (*csi.ControllerGetVolumeResponse, error) {
	answer := &csi.ControllerGetVolumeResponse{Volume: &csi.Volume{VolumeId: r.VolumeId}, Status: &csi.ControllerGetVolumeResponse_VolumeStatus{}}
	s.addCondition(answer.Status, ControllerOnly)
	return answer, s.checkHealthCall(ctx, HealthCondition, r.VolumeId)
}
