// Package fspath compares clean paths as text. It touches no filesystem, and
// so knows of no symlink or mount.
package fspath

import "strings"

// Contains reports whether path is dir or lies beneath it.
func Contains(dir, path string) bool {
	_, ok := Beneath(dir, path)
	return ok
}

// Beneath returns what follows dir in path: "" for dir itself, and otherwise a
// string that starts with a slash.
func Beneath(dir, path string) (within string, ok bool) {
	if path == dir {
		return "", true
	}
	within, ok = strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return within, ok && strings.HasPrefix(within, "/")
}
