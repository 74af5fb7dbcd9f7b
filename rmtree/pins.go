package rmtree

import (
	"context"
	"strings"

	"github.com/belay-storage/belay/internal/treeuse"
	"github.com/belay-storage/belay/mounts"
)

// pins is the entries of a directory that mounts need, or that lead to such.
type pins map[string]*pin

type pin struct {
	// kept, which lacks its path, is nil for a directory that only leads to a pin.
	kept    *KeptError
	beneath pins
}

// findPins returns the pins of the directory at, as far as they concern its
// entry name. An error means that there may be more.
func findPins(ctx context.Context, at int, name string) (pins, error) {
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	tree, err := treeuse.Locate(scan, at, name)
	if err != nil {
		return nil, err
	}
	var base pin
	for _, use := range tree.Uses() {
		p := &base
		for step := range strings.SplitSeq(name+use.Within, "/") {
			p = p.child(step)
		}
		if p.kept == nil {
			p.kept = keptFor(use)
		}
	}
	return base.beneath, scan.Incomplete
}

func (p *pin) child(name string) *pin {
	if p.beneath == nil {
		p.beneath = pins{}
	}
	if p.beneath[name] == nil {
		p.beneath[name] = &pin{}
	}
	return p.beneath[name]
}

func keptFor(use treeuse.Use) *KeptError {
	process := use.Process()
	holder := &Holder{MountPoint: use.Mount.Path, PID: process.PID, Command: process.Command}
	switch use.Kind {
	case treeuse.Mounted:
		return &KeptError{Reason: Mounted}
	case treeuse.Source:
		return &KeptError{Reason: MountSource, Holder: holder}
	default:
		return &KeptError{Reason: MountedElsewhere, Holder: holder}
	}
}
