package root

import "strings"

// IsPoolMark reports whether a file's name shows that its directory is a pool
// which is mounted or linked into some root.
func IsPoolMark(name string) bool { return strings.HasPrefix(name, markPrefix) }
