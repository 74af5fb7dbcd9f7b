package manifest

import (
	"errors"
	"fmt"
	"strings"

	"github.com/belay-storage/belay/api"
)

// source is where one object was written.
type source struct {
	file string
	// lines has the line of every field that was read, and of the object at "".
	lines map[string]int
	// spelled maps a field as package validate names it to the field as it was
	// written, where a manifest has several ways to say the same.
	spelled map[string]string
}

func parent(field string) string { return field[:max(strings.LastIndexAny(field, ".["), 0)] }

func (s *source) spell(field string) string {
	for prefix := field; prefix != ""; prefix = parent(prefix) {
		if written, ok := s.spelled[prefix]; ok {
			return written + field[len(prefix):]
		}
	}
	return field
}

// position is that of a field, or of its nearest ancestor that was written.
func (s *source) position(field string) string {
	for field != "" && s.lines[field] == 0 {
		field = parent(field)
	}
	return fmt.Sprintf("%s:%d", s.file, s.lines[field])
}

func (s *source) locate(err error) error {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok {
		return err
	}
	written := *refusal
	written.Field = s.spell(refusal.Field)
	text := strings.Replace(err.Error(), refusal.Error(), written.Error(), 1)
	return &locatedError{s.position(written.Field) + ": " + text, &written, err}
}

// locatedError is a refusal with its position, and its field as it was written.
type locatedError struct {
	text    string
	written *api.Error
	cause   error
}

func (e *locatedError) Error() string   { return e.text }
func (e *locatedError) Unwrap() []error { return []error{e.written, e.cause} }
