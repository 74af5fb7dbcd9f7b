package driver

import (
	"errors"

	"github.com/belay-storage/belay/internal/linux/oserr"
)

// Code sorts a driver's errors by what the caller does about them.
type Code uint8

// The codes. Only success proves anything about the volume's state.
const (
	// Failed is any error without a code of its own: back off and call again.
	Failed Code = iota
	// NotFound is a volume or node that the driver does not know.
	NotFound
	// Rejected is a request that the driver will refuse for as long as it stays
	// the same: CSI's INVALID_ARGUMENT, OUT_OF_RANGE and ALREADY_EXISTS.
	Rejected
	// Unimplemented is a call that the driver lacks.
	Unimplemented
	// Busy is a wait for something on the node that raises no event when it
	// ends, such as a process that holds a mount. It is cheap to ask again.
	Busy
	// Exhausted is a volume that was not made for lack of room or quota: CSI's
	// RESOURCE_EXHAUSTED. The same request may succeed later.
	Exhausted
	// InUse is a volume that cannot grow until it has been released.
	InUse
	// Guarded is a deletion that the volume's record forbids.
	Guarded
)

// Error is a failure with a code. Its message holds no secret.
type Error struct {
	Code    Code
	Message string
	// Kept is set when a deletion was refused because of a mount.
	Kept bool `json:",omitempty"`
}

func (e *Error) Error() string { return e.Message }

// Kept reports whether err is a deletion that was refused because of a mount.
func Kept(err error) bool {
	coded, ok := errors.AsType[*Error](err)
	return ok && coded.Kept
}

// CodeOf returns the code in err's chain, or Failed. The kernel's packages know
// no driver, so their two kinds of failure get their codes here.
func CodeOf(err error) Code {
	var coded *Error
	switch {
	case errors.As(err, &coded):
		return coded.Code
	case errors.As(err, new(oserr.Busy)):
		return Busy
	case errors.As(err, new(oserr.Invalid)):
		return Rejected
	default:
		return Failed
	}
}

// Flatten returns what another process or node can be told of err: its message,
// and its code. It is nil for no error.
func Flatten(err error) *Error {
	if err == nil {
		return nil
	}
	return &Error{Code: CodeOf(err), Message: err.Error(), Kept: Kept(err)}
}

// Refusal is a teardown that a CSI driver ran to its end, and that failed. A call
// that timed out, was put off or never arrived is not a Refusal.
type Refusal struct{ Err error }

func (r Refusal) Error() string { return r.Err.Error() }

func (r Refusal) Unwrap() error { return r.Err }

// Refused reports whether err is a Refusal.
func Refused(err error) bool { return errors.As(err, new(Refusal)) }
