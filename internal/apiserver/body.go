package apiserver

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
)

// decodeBody takes one JSON object with no unknown field.
func decodeBody[T any](body []byte) (value T, err error) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&value)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return value, refuse(api.CodeInvalid, api.Ref{}, "the body is not JSON at byte %d; send a JSON object, or YAML to /v1/manifests/apply", syntax.Offset)
	}
	switch t := reflect.TypeFor[T](); {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return value, refuse(api.CodeInvalid, api.Ref{}, "the body is empty or cut short; send %s", shapeOf(t))
	case err != nil:
		return value, cmp.Or(findMisfit(body[:decoder.InputOffset()], t, ""), refuse(api.CodeInvalid, api.Ref{}, "the body cannot be read: %v", err))
	case len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0:
		return value, refuse(api.CodeInvalid, api.Ref{}, "more follows the body's first value; send one JSON object")
	}
	return value, nil
}

// findMisfit finds what a type does not take, which encoding/json reports with
// no place, or in the names of Go. It quotes no value that could be a secret's.
func findMisfit(data json.RawMessage, t reflect.Type, path string) *api.Error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	var items []json.RawMessage
	var members map[string]json.RawMessage
	switch {
	case t.Kind() == reflect.Slice && t != bytesType && json.Unmarshal(data, &items) == nil:
		for i, item := range items {
			if misfit := findMisfit(item, t.Elem(), fmt.Sprintf("%s[%d]", path, i)); misfit != nil {
				return misfit
			}
		}
	case (t.Kind() == reflect.Map || t.Kind() == reflect.Struct && t != timeType) && json.Unmarshal(data, &members) == nil:
		for _, name := range slices.Sorted(maps.Keys(members)) {
			member := memberOf(t, name)
			if member == nil {
				return &api.Error{Code: api.CodeInvalid, Field: path, Message: fmt.Sprintf("the field %.64q is unknown; give %s", name, shapeOf(t))}
			}
			if misfit := findMisfit(members[name], member, strings.TrimPrefix(path+"."+name, ".")); misfit != nil {
				return misfit
			}
		}
	case json.Unmarshal(data, reflect.New(t).Interface()) != nil:
		given := fmt.Sprintf("%#.64q", data)
		if data[0] == '{' || data[0] == '[' || path == "" || strings.HasPrefix(strings.ToLower(path), "secrets") || strings.Contains(strings.ToLower(path), "mountoptions") {
			given = "the value"
		}
		return &api.Error{Code: api.CodeInvalid, Field: path, Message: given + " is not " + shapeOf(t)}
	}
	return nil
}

var (
	bytesType = reflect.TypeFor[[]byte]()
	timeType  = reflect.TypeOf(api.Meta{}.Created)
)

// memberOf ignores case, as encoding/json does.
func memberOf(t reflect.Type, name string) reflect.Type {
	if t.Kind() == reflect.Map {
		return t.Elem()
	}
	for _, field := range reflect.VisibleFields(t) {
		if jsonName(field) != "" && strings.EqualFold(jsonName(field), name) {
			return field.Type
		}
	}
	return nil
}

// jsonName is empty for an embedded struct.
func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}

func shapeOf(t reflect.Type) string {
	switch kind := t.Kind(); {
	case t == bytesType:
		return "a string in base64"
	case t == timeType:
		return "a time such as 2006-01-02T15:04:05Z"
	case kind == reflect.Struct:
		var names []string
		for _, field := range reflect.VisibleFields(t) {
			if name := jsonName(field); name != "" {
				names = append(names, name)
			}
		}
		return "an object with any of " + strings.Join(names, ", ")
	case kind == reflect.Map:
		return "an object"
	case kind == reflect.Slice:
		return "a list"
	case kind == reflect.String:
		return "a string"
	case kind == reflect.Bool:
		return "true or false"
	default:
		return "a whole number that fits " + kind.String()
	}
}
