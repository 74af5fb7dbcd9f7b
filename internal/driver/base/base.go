// Package base holds what the built-in drivers need apart from mounting: the
// calls that they lack, coded errors, their data's paths, and running a program.
package base

import (
	"context"
	"fmt"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
)

// Errorf returns an error with a code.
func Errorf(code driver.Code, format string, args ...any) error {
	return &driver.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Unimplemented refuses the optional calls. A driver embeds it, and overrides
// those that it has.
type Unimplemented struct{}

func lacks(call string) error {
	return Errorf(driver.Unimplemented, "this kind of volume has no %s step", call)
}

// Create implements driver.Driver.
func (Unimplemented) Create(context.Context, driver.CreateRequest) (model.Created, error) {
	return model.Created{}, lacks("create")
}

// Delete implements driver.Driver.
func (Unimplemented) Delete(context.Context, driver.DeleteRequest) error { return lacks("delete") }

// Attach implements driver.Driver.
func (Unimplemented) Attach(context.Context, driver.AttachRequest) (map[string]string, error) {
	return nil, lacks("attach")
}

// Detach implements driver.Driver.
func (Unimplemented) Detach(context.Context, driver.DetachRequest) error { return lacks("detach") }

// Attachments implements driver.Driver.
func (Unimplemented) Attachments(context.Context) (map[string][]string, error) {
	return nil, lacks("list")
}

// Stage implements driver.Driver.
func (Unimplemented) Stage(context.Context, driver.MountRequest) error { return lacks("stage") }

// Unstage implements driver.Driver.
func (Unimplemented) Unstage(context.Context, driver.UnmountRequest) error { return lacks("unstage") }
