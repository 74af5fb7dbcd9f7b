package helper

import (
	"encoding/json"
	"time"

	"github.com/belay-storage/belay/internal/core/driver"
)

// This is not gRPC, which takes about a third more processor time for each call,
// and would not tell the parent when a call that it cancelled has really ended.
//
// Messages are JSON, because gob turns a pointer to zero into no pointer. Both
// ends are the same executable, so the format needs no version.

// request starts a call or, with no Method, cancels the call of that ID.
type request struct {
	ID     uint64
	Method string `json:",omitempty"`
	Driver string `json:",omitempty"`
	// Timeout is zero for a call with no deadline. Unlike a time of day, it
	// means the same after the clock is set.
	Timeout time.Duration   `json:",omitempty"`
	Body    json.RawMessage `json:",omitempty"`
}

type reply struct {
	ID    uint64
	Body  json.RawMessage `json:",omitempty"`
	Error *driver.Error   `json:",omitempty"`
}
