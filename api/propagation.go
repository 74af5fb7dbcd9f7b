package api

// Propagation says which way later mounts pass between a volume and its source.
// The zero value is Kubernetes' None: neither way.
type Propagation string

// The kinds of propagation.
const (
	HostToContainer Propagation = "HostToContainer"
	// Bidirectional is for hostPath and local volumes only.
	Bidirectional Propagation = "Bidirectional"
)

// Recursion says whether the mounts beneath a read-only mount are read-only
// too. With the zero value those that are there at the start are.
type Recursion string

// The kinds of recursion.
const (
	// RecursionEnabled covers them all, so it goes with no propagation.
	RecursionEnabled Recursion = "Enabled"
	// RecursionDisabled leaves them as they are, unless the volume is read-only.
	RecursionDisabled Recursion = "Disabled"
)
