// Package oserr marks the two kinds of failure on which callers of the kernel's
// packages branch. It does no I/O.
package oserr

import "fmt"

// Busy is a failure that lasts until something else lets go of a mount or a device.
type Busy string

func (e Busy) Error() string { return string(e) }

// Invalid is a request that will be refused for as long as it stays the same.
type Invalid string

func (e Invalid) Error() string { return string(e) }

// Busyf formats a Busy.
func Busyf(format string, args ...any) error { return Busy(fmt.Sprintf(format, args...)) }

// Invalidf formats an Invalid.
func Invalidf(format string, args ...any) error { return Invalid(fmt.Sprintf(format, args...)) }
