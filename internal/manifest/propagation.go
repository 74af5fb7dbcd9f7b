package manifest

import "github.com/belay-storage/belay/api"

const requireMount = "belay/require-mount"

func requiresMount(object value) bool {
	return annotation(object, requireMount).oneOf("false", "true") == "true"
}

func readPropagation(mount value) api.Propagation {
	if mode := mount.get("mountPropagation").oneOf("None", "HostToContainer", "Bidirectional"); mode != "None" {
		return api.Propagation(mode)
	}
	return ""
}

func readRecursion(mount value) api.Recursion {
	// IfPossible is what belay does by default.
	if mode := mount.get("recursiveReadOnly").oneOf("Disabled", "IfPossible", "Enabled"); mode != "IfPossible" {
		return api.Recursion(mode)
	}
	return ""
}
