package driver

import "errors"

// Refusal is a teardown that a CSI driver ran to its end and failed. A call that
// timed out, was turned away for now or never arrived is none.
type Refusal struct{ Err error }

func (r Refusal) Error() string { return r.Err.Error() }

func (r Refusal) Unwrap() error { return r.Err }

// Refused reports whether err is a Refusal.
func Refused(err error) bool { return errors.As(err, new(Refusal)) }
