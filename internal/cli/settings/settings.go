// Package settings reads the file of BELAY_* variables that the service and the
// commands run by hand share.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
)

// Path is the settings file.
func Path() string { return cmp.Or(os.Getenv("BELAY_SETTINGS"), "/etc/default/belay") }

// Setting is one variable.
type Setting struct {
	Name, Value string
	// File is empty for a variable of the environment.
	File string
	Line int
}

// String says where the variable is set.
func (s Setting) String() string {
	if s.File == "" {
		return s.Name + " in the environment"
	}
	return fmt.Sprintf("%s in %s:%d", s.Name, s.File, s.Line)
}

// assignment matches only what a shell would read in the same way, so that
// nothing that looks like an expansion is taken for a path.
var assignment = regexp.MustCompile(`^(?:export\s+)?(\w+)=(?:'([^']*)'|"([^"$\\\x60]*)"|([^\s'"$\\\x60;&|<>()~]*))(?:\s+#.*)?$`)

// Read returns the file's settings, in order. A missing file has none.
func Read(path string) ([]Setting, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the settings: %w", err)
	}
	var all []Setting
	for i, line := range strings.Split(string(data), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		parts := assignment.FindStringSubmatch(line)
		if parts == nil {
			// The rest may hold a password.
			name, _, _ := strings.Cut(line, "=")
			return nil, fmt.Errorf("%s:%d: cannot read the line that starts with %.40q\n"+
				"write NAME=VALUE, in single quotes if the value has a space, $ or the like; nothing is expanded", path, i+1, name)
		}
		all = append(all, Setting{Name: parts[1], Value: cmp.Or(parts[2:]...), File: path, Line: i + 1})
	}
	return all, nil
}

// Lookup returns a variable from the environment, or else its last setting in
// file. An empty value counts as none: for some flags it would drop a source.
func Lookup(name string, file []Setting) (found Setting, ok bool) {
	if value := os.Getenv(name); value != "" {
		return Setting{Name: name, Value: value}, true
	}
	for _, s := range file {
		if s.Name == name {
			found = s
		}
	}
	return found, found.Value != ""
}
