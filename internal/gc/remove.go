// Package gc is what "belay rm" and "belay gc" do on top of rmtree: it
// unmounts a tree, and collects the sandboxes that have expired.
package gc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/treeuse"
	"github.com/belay-storage/belay/internal/treewalk"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/rmtree"
)

// The reasons for keeping something, beside those of rmtree.
const (
	// Busy is a mount that the kernel would not unmount.
	Busy rmtree.Reason = "busy"
	// Propagates is a mount that would take one outside the tree with it.
	Propagates rmtree.Reason = "propagates"
	// InUse is a sandbox that a process or a loop device uses.
	InUse rmtree.Reason = "in-use"
	// BelayRoot is a root that still has records.
	BelayRoot rmtree.Reason = "belay-root"
	// Stuck is something whose filesystem does not answer.
	Stuck rmtree.Reason = "stuck"
)

// Kept is something that was not removed, or not unmounted.
type Kept struct {
	Path   string        `json:"path"`
	Reason rmtree.Reason `json:"reason"`
	// Message is a whole sentence, with the path.
	Message string `json:"message"`
	PID     int    `json:"pid,omitempty"`
	Command string `json:"command,omitempty"`
}

func keep(path string, reason rmtree.Reason, by mounts.Process, why string) Kept {
	return Kept{Path: path, Reason: reason, Message: "kept " + path + ": " + why, PID: by.PID, Command: by.Command}
}

func keepFailed(path string, err error) Kept {
	return keep(path, rmtree.Failed, mounts.Process{}, err.Error()+rightsAdvice(err))
}

func rightsAdvice(err error) string {
	if errors.Is(err, os.ErrPermission) && os.Geteuid() != 0 {
		return "; that takes root, for example with sudo"
	}
	return ""
}

func keepAs(err *rmtree.KeptError) Kept {
	kept := Kept{Path: err.Path, Reason: err.Reason, Message: err.Error() + rightsAdvice(err)}
	if err.Holder != nil {
		kept.PID, kept.Command = err.Holder.PID, err.Holder.Command
	}
	return kept
}

func keepMounted(path string) Kept {
	return keep(path, rmtree.Mounted, mounts.Process{}, "it is a mount point; unmount it first, or give --unmount")
}

// keepUsed describes a use of the tree at path.
func keepUsed(path string, use treeuse.Use) Kept {
	process := use.Process()
	err := &rmtree.KeptError{
		Path:   path + use.Within,
		Reason: rmtree.MountedElsewhere,
		Holder: &rmtree.Holder{MountPoint: use.Mount.Path, PID: process.PID, Command: process.Command},
	}
	switch use.Kind {
	case treeuse.Mounted:
		return keepMounted(err.Path)
	case treeuse.Source:
		err.Reason = rmtree.MountSource
	}
	return keepAs(err)
}

// RemoveOptions adjusts Remove.
type RemoveOptions struct {
	rmtree.Options
	// Unmount unmounts what is mounted in the tree first.
	Unmount bool
}

// Removal is what became of one tree, or in a dry run what would.
type Removal struct {
	Path      string   `json:"path"`
	Files     int64    `json:"files"`
	Dirs      int64    `json:"dirs"`
	Unmounted []string `json:"unmounted,omitempty"`
	Kept      []Kept   `json:"kept,omitempty"`
}

// CheckPath returns an error for a path that Remove would refuse.
func CheckPath(path string) error {
	_, _, err := treewalk.Split(path)
	return err
}

// Remove removes a tree. What it keeps is in the result, and is no error.
func Remove(ctx context.Context, path string, options RemoveOptions) (Removal, error) {
	removal := Removal{Path: path}
	prefix, name, err := treewalk.Split(path)
	if err != nil {
		return removal, err
	}
	var plan *unmountPlan
	if options.Unmount {
		plan, err = planFor(ctx, prefix, name)
		if err != nil {
			removal.Kept = []Kept{keepFailed(path, fmt.Errorf("cannot find its mounts: %w", err))}
			return removal, ctx.Err()
		}
	}
	if plan != nil {
		removal.Unmounted, removal.Kept = plan.run(ctx, options.DryRun)
	}
	failures := removal.Kept
	result, err := rmtree.RemoveContext(ctx, path, options.Options)
	removal.Files, removal.Dirs = result.Files, result.Dirs
	all := rmtree.Kept(err)
	for _, kept := range all {
		if kept.Reason != rmtree.Mounted || !holdsAny(kept.Path, failures) {
			removal.Kept = append(removal.Kept, restate(kept, plan, removal.Unmounted, options.DryRun)...)
		}
	}
	if len(all) > 0 {
		err = ctx.Err()
	}
	return removal, err
}

// restate says what rmtree kept in the light of the unmounts, made or foreseen.
func restate(kept *rmtree.KeptError, plan *unmountPlan, unmounted []string, dryRun bool) []Kept {
	switch {
	case plan == nil && kept.Reason == rmtree.Mounted:
		return []Kept{keepMounted(kept.Path)}
	case plan != nil && kept.Err == nil && (dryRun || kept.Reason == rmtree.Mounted):
		if causes := plan.outlasting(kept.Path, unmounted); dryRun || len(causes) > 0 {
			return causes
		}
	}
	return []Kept{keepAs(kept)}
}

func holdsAny(dir string, kept []Kept) bool {
	return slices.ContainsFunc(kept, func(k Kept) bool { return contains(dir, k.Path) })
}

func contains(dir, path string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// planFor returns nil if the tree's parent is missing.
func planFor(ctx context.Context, prefix, name string) (*unmountPlan, error) {
	at, err := treewalk.OpenBase(prefix)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer unix.Close(at)
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	tree, err := treeuse.Locate(scan, at, name)
	if err != nil {
		return nil, err
	}
	return planUnmount(tree, prefix+name), nil
}
