package rmtree

// pins is the entries of a directory that mounts need, or that lead to such.
type pins map[string]*pin

type pin struct {
	// kept, which lacks its path, is nil for a directory that only leads to a pin.
	kept    *KeptError
	beneath pins
}
