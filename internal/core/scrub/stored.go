package scrub

import (
	"bytes"
	"encoding/json"
)

// Stored lists the passwords among the mount options, parameters and attributes
// of a record in JSON. It decodes those fields alone, at any depth.
func Stored(record []byte) []string {
	var options []string
	for _, list := range fields[[]string](record, "mountOptions") {
		options = append(options, list...)
	}
	return Values(nil, options, fields[map[string]string](record, "parameters", "attributes", "context")...)
}

// fields finds no name inside a string, where JSON escapes its closing quote.
func fields[T any](record []byte, names ...string) []T {
	var all []T
	for _, name := range names {
		for _, rest := range bytes.Split(record, []byte(`"`+name+`":`))[1:] {
			var value T
			if json.NewDecoder(bytes.NewReader(rest)).Decode(&value) == nil {
				all = append(all, value)
			}
		}
	}
	return all
}
