package rmtree

import (
	"context"
	"strings"

	"github.com/belay-storage/belay/internal/linux/treeuse"
	"github.com/belay-storage/belay/mounts"
)

// pins holds the entries of a directory that must stay, or that lead to one that must.
type pins map[string]*pin

type pin struct {
	// kept has no path yet. It is nil for a directory that only leads to a pin.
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
	var found pins
	for _, use := range tree.Uses() {
		found = found.with(name+use.Within, keptFor(use))
	}
	return found, scan.Incomplete
}

// with pins a relative path. A path that is pinned already keeps its first reason.
func (all pins) with(path string, kept *KeptError) pins {
	base := pin{beneath: all}
	p := &base
	for step := range strings.SplitSeq(path, "/") {
		p = p.child(step)
	}
	if p.kept == nil {
		p.kept = kept
	}
	return base.beneath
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
