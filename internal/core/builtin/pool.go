package builtin

import (
	"path"
	"strings"

	"github.com/belay-storage/belay/internal/core/layout"
)

// The parameters of the built-in classes.
const (
	// ParameterPath names the pool of a dir or disk class. Without it, that is the root's own.
	ParameterPath = "path"
	// ParameterEnforceSize, set to "true", makes the size of a dir class's volumes a limit.
	ParameterEnforceSize = "enforceSize"
	// ParameterPreallocate, set to "false", makes a disk class's volumes thin.
	ParameterPreallocate = "preallocate"
)

// PoolPath returns the pool that a class of that driver names, and is empty if it names none.
func PoolPath(driver string, parameters map[string]string) string {
	if driver != Dir && driver != Disk || parameters[ParameterPath] == "" {
		return ""
	}
	return path.Clean(parameters[ParameterPath])
}

// PoolID identifies the pool at a clean path. The default pool has neither path nor ID.
func PoolID(path string) string {
	if path == "" {
		return ""
	}
	return layout.Hash("pool", path)
}

// Handle returns the handle of a dir or disk volume. It names the pool, because the
// requests that undo a volume carry nothing else.
func Handle(name, poolID string) string {
	if poolID == "" {
		return name
	}
	return name + "@" + poolID
}

// SplitHandle undoes Handle.
func SplitHandle(handle string) (name, poolID string) {
	if at := strings.LastIndexByte(handle, '@'); at >= 0 && layout.IsHash(handle[at+1:]) {
		return handle[:at], handle[at+1:]
	}
	return handle, ""
}
