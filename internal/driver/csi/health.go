package csi

import (
	"context"
	"slices"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/scrub"
)

// CSI 1.13 removed VolumeCondition, so the bindings have no names for the numbers
// that older drivers still send.
const (
	nodeCondition       spec.NodeServiceCapability_RPC_Type       = 4
	controllerCondition spec.ControllerServiceCapability_RPC_Type = 11

	conditionField, abnormalField, messageField protowire.Number = 2, 1, 2
)

var healthStates = map[spec.VolumeHealthErrorType]api.HealthState{
	spec.VolumeHealthErrorType_DEGRADED:     api.HealthDegraded,
	spec.VolumeHealthErrorType_INACCESSIBLE: api.HealthInaccessible,
	spec.VolumeHealthErrorType_DATA_LOSS:    api.HealthDataLoss,
}

var bySeverity = []api.HealthState{api.HealthNormal, api.HealthAbnormal, api.HealthDegraded, api.HealthInaccessible, api.HealthDataLoss}

// Health implements driver.HealthReporter. The two services see different troubles,
// so both are asked, and one's failure does not hide what the other has found.
func (c client) Health(ctx context.Context, r driver.MeasureRequest) (api.Health, error) {
	onNode, nodeErr := c.nodeHealth(ctx, r)
	atController, controllerErr := c.controllerHealth(ctx, r.Handle)
	health := worstOf(slices.Concat(onNode, atController))
	switch {
	case health.State != api.HealthNormal:
		return health, nil
	case nodeErr != nil && (!lacks(nodeErr) || lacks(controllerErr)):
		return api.Health{}, nodeErr
	case controllerErr != nil && !lacks(controllerErr):
		return api.Health{}, controllerErr
	default:
		return health, nil
	}
}

var errNoHealth = &driver.Error{Code: driver.Unimplemented, Message: "the driver does not report health"}

func (c client) nodeHealth(ctx context.Context, r driver.MeasureRequest) ([]api.Health, error) {
	if c.node == nil || r.TargetPath == "" {
		return nil, errNoHealth
	}
	switch node := c.node.node; {
	case node.can[spec.NodeServiceCapability_RPC_GET_VOLUME_HEALTH]:
		answer, err := node.NodeGetVolumeHealth(ctx, &spec.NodeGetVolumeHealthRequest{
			VolumeId: r.Handle, VolumePublishPath: r.TargetPath, StagingTargetPath: r.StagingPath,
		})
		return troublesOf(answer.GetVolumeHealth()), failure("NodeGetVolumeHealth", err, nil, nil)
	case node.can[nodeCondition]:
		answer, err := node.NodeGetVolumeStats(ctx, &spec.NodeGetVolumeStatsRequest{
			VolumeId: r.Handle, VolumePath: r.TargetPath, StagingTargetPath: r.StagingPath,
		})
		return conditionIn(answer), failure("NodeGetVolumeStats", err, nil, nil)
	default:
		return nil, errNoHealth
	}
}

func (c client) controllerHealth(ctx context.Context, handle string) ([]api.Health, error) {
	if c.controller == nil {
		return nil, errNoHealth
	}
	switch controller := c.controller.controller; {
	case controller.can[spec.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH]:
		answer, err := controller.ControllerGetVolumeHealth(ctx, &spec.ControllerGetVolumeHealthRequest{VolumeId: handle})
		return troublesOf(answer.GetVolumeHealth()), failure("ControllerGetVolumeHealth", err, nil, nil)
	case controller.can[controllerCondition] && controller.can[spec.ControllerServiceCapability_RPC_GET_VOLUME]:
		answer, err := controller.ControllerGetVolume(ctx, &spec.ControllerGetVolumeRequest{VolumeId: handle})
		return conditionIn(answer.GetStatus()), failure("ControllerGetVolume", err, nil, nil)
	default:
		return nil, errNoHealth
	}
}

func troublesOf(health *spec.VolumeHealth) (troubles []api.Health) {
	for _, entry := range health.GetHealthStatuses() {
		state, known := healthStates[entry.GetStatus()]
		if !known {
			state = api.HealthAbnormal
		}
		troubles = append(troubles, api.Health{State: state, Reason: strings.Trim(entry.GetReason()+": "+entry.GetMessage(), ": ")})
	}
	return troubles
}

// conditionIn reads the VolumeCondition among a message's unknown fields.
func conditionIn(message proto.Message) []api.Health {
	condition, _ := protowire.ConsumeBytes(field(message.ProtoReflect().GetUnknown(), conditionField, protowire.BytesType))
	abnormal, _ := protowire.ConsumeVarint(field(condition, abnormalField, protowire.VarintType))
	if abnormal == 0 {
		return nil
	}
	reason, _ := protowire.ConsumeString(field(condition, messageField, protowire.BytesType))
	return []api.Health{{State: api.HealthAbnormal, Reason: reason}}
}

// field returns the encoded value of a field, or nil if the message lacks it.
func field(message []byte, number protowire.Number, kind protowire.Type) []byte {
	for len(message) > 0 {
		found, foundKind, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil
		}
		if found == number && foundKind == kind {
			return message[protowire.SizeTag(number):length]
		}
		message = message[length:]
	}
	return nil
}

func worstOf(troubles []api.Health) api.Health {
	worst, reasons := 0, []string{}
	for _, trouble := range troubles {
		worst = max(worst, slices.Index(bySeverity, trouble.State))
		if trouble.Reason != "" && !slices.Contains(reasons, trouble.Reason) {
			reasons = append(reasons, trouble.Reason)
		}
	}
	return api.Health{State: bySeverity[worst], Reason: shorten(scrub.Text(scrub.Printable(strings.Join(reasons, "; "))))}
}
