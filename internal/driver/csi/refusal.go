package csi

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/belay-storage/belay/internal/core/driver"
)

// markRefusal marks a teardown's failure if the driver's answer has one of the
// codes that drivers give to an unmount that went wrong.
func markRefusal(answer, failed error) error {
	switch status.Code(answer) {
	case codes.Unknown, codes.Internal, codes.FailedPrecondition, codes.InvalidArgument:
		return driver.Refusal{Err: failed}
	default:
		return failed
	}
}
