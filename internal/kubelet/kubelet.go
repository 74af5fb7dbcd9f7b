// Package kubelet finds what is left over on a Kubernetes node, and repairs what
// it can prove safe.
//
// A look rebuilds the sites from the kubelet root and the mount table, and then
// asks the API server. All decisions are pure functions of one look, and a repair
// takes a new look before each step.
package kubelet

import (
	"context"
	"errors"
	"time"

	"github.com/belay-storage/belay/internal/finding"
)

// Options says which node to examine, and whether to repair it.
type Options struct {
	// Each is found by itself if empty.
	Root, Kubeconfig, Node string
	// DryRun makes Fix only say what it would do.
	Fix, DryRun bool
	// Grace is how long Fix leaves alone what has changed.
	Grace time.Duration
}

// Examine returns the problems of a node.
func Examine(ctx context.Context, o Options) ([]finding.Finding, error) {
	return nil, errors.ErrUnsupported
}
