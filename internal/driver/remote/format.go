package remote

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/internal/core/driver"
)

// A node that knows only format 1 refuses any other, but in format 1 it ignores the
// fields that it does not know. Asked to create a volume from a snapshot, it would
// report success for an empty one. So a call goes in format 1 only if it has no
// field beyond format1Fields, and otherwise in format 2.
const (
	format1 = 1
	format2 = 2
)

// format1Fields must never grow. A field that is added to these requests needs the
// tag omitzero, so that a call that does not use it still reaches an older node.
// Such a node ignores Record, and makes the volume without one.
var format1Fields = map[string][]string{
	driver.CreateName: {"Name", "Size", "Parameters", "AccessModes", "Block", "FSType", "MountOptions", "Requisite", "Preferred", "Secrets", "Record"},
	driver.DeleteName: {"Handle", "Secrets"},
}

// message is a call as it is stored.
type message struct {
	Format int    `json:"format"`
	Driver string `json:"driver"`
	// Format 1 has one of these requests.
	Create json.RawMessage `json:"create,omitempty"`
	Delete json.RawMessage `json:"delete,omitempty"`
	// Format 2 names any method.
	Method  string          `json:"method,omitempty"`
	Request json.RawMessage `json:"request,omitempty"`
}

func encode(name string, call *driver.Call) ([]byte, error) {
	request, err := json.Marshal(call.Request)
	if err != nil {
		return nil, err
	}
	switch {
	case !fitsFormat1(call.Name, request):
		return json.Marshal(message{Format: format2, Driver: name, Method: call.Name, Request: request})
	case call.Name == driver.CreateName:
		return json.Marshal(message{Format: format1, Driver: name, Create: request})
	default:
		return json.Marshal(message{Format: format1, Driver: name, Delete: request})
	}
}

func fitsFormat1(method string, request []byte) bool {
	known := format1Fields[method]
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(request, &fields); err != nil || known == nil {
		return false
	}
	for field := range fields {
		if !slices.Contains(known, field) {
			return false
		}
	}
	return true
}

// decode returns a stored call, and the name of its driver.
func decode(stored []byte) (name string, call *driver.Call, err error) {
	var m message
	if err := json.Unmarshal(stored, &m); err != nil {
		return "", nil, err
	}
	switch {
	case m.Format == format2:
		call, err = driver.Decode(m.Method, m.Request)
	case m.Format != format1:
		err = fmt.Errorf("its format is %d", m.Format)
	case (m.Create == nil) == (m.Delete == nil):
		err = errors.New("it must have one request")
	case m.Create != nil:
		call, err = driver.Decode(driver.CreateName, m.Create)
	default:
		call, err = driver.Decode(driver.DeleteName, m.Delete)
	}
	return m.Driver, call, err
}
