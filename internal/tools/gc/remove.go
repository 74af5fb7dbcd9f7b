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

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/treeuse"
	"github.com/belay-storage/belay/internal/linux/treewalk"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/rmtree"
)

// The reasons for keeping something, beside those of rmtree.
const (
	// Busy is a mount that the kernel would not unmount.
	Busy rmtree.Reason = "busy"
	// Propagates is a mount that would take one outside the tree with it.
	Propagates rmtree.Reason = "propagates"
	// InUse is a sandbox that a process, a loop device or the swap uses.
	InUse rmtree.Reason = "in-use"
	// BelayRoot is a root that has volumes or records, or a part of one.
	BelayRoot rmtree.Reason = "belay-root"
	// HiddenFiles is a mount point that has files beneath it.
	HiddenFiles rmtree.Reason = "hidden-files"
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
		return "; that needs root, for example with sudo"
	}
	return ""
}

func keepAs(err *rmtree.KeptError) Kept {
	if root, ok := errors.AsType[*rootError](err); ok {
		return root.keep(err.Path)
	}
	kept := Kept{Path: err.Path, Reason: err.Reason, Message: err.Error() + rightsAdvice(err)}
	if err.Holder != nil {
		kept.PID, kept.Command = err.Holder.PID, err.Holder.Command
	}
	if kept.PID != 0 {
		// rmtree knows nothing of containers, so the holder is named here.
		user := who.Process(mounts.Process{PID: kept.PID, Command: kept.Command})
		unnamed := *err
		unnamed.Holder = &rmtree.Holder{MountPoint: err.Holder.MountPoint}
		kept.Message = fmt.Sprintf("%s for %s; %s", strings.TrimSuffix(unnamed.Error(), "; unmount that first"), user, user.Advice())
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
	at, err := treewalk.OpenBase(prefix)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return removal, nil
	} else if err != nil {
		removal.Kept = []Kept{keepFailed(path, err)}
		return removal, nil
	}
	defer unix.Close(at)
	if isMissing(at, name) {
		return removal, nil
	}
	if kept := partOfRoot(at, prefix, name); kept != nil {
		removal.Kept = []Kept{*kept}
		return removal, nil
	}
	r := &remover{Removal: removal, options: options.Options, at: at, prefix: prefix, name: name}
	var plan *unmountPlan
	if options.Unmount || isIdleRoot(at, name) {
		plan, err = planFor(ctx, at, prefix, name)
		if err != nil {
			r.Kept = []Kept{keepFailed(path, fmt.Errorf("cannot find its mounts: %w", err))}
			return r.Removal, ctx.Err()
		}
		if kept := plan.rootsUser(options.Unmount); kept != nil {
			r.Kept = []Kept{*kept}
			return r.Removal, nil
		}
	}
	if options.Unmount {
		r.plan = plan
		r.Kept = r.plan.rootsInTheWay(at, true)
		if len(r.Kept) > 0 {
			return r.Removal, nil
		}
	}
	err = r.run(ctx)
	return r.Removal, err
}

func isMissing(at int, name string) bool {
	fd, err := treewalk.OpenPath(at, name)
	if err == nil {
		unix.Close(fd)
	}
	return errors.Is(err, unix.ENOENT)
}

// remover is the work of Remove on a tree that it may touch.
type remover struct {
	Removal
	options rmtree.Options
	// at is the tree's parent, which the user wrote as prefix.
	at           int
	prefix, name string
	// plan is nil unless mounts are to be unmounted.
	plan *unmountPlan
}

const hiddenInTree = `move what you need, since "belay rm" deletes it once the mount has gone`

func (r *remover) run(ctx context.Context) error {
	var failures, hidden []Kept
	if r.plan != nil {
		r.Unmounted, failures = r.plan.run(ctx, r.options.DryRun)
	}
	// A root that lost its records while a mount stayed could never be drained.
	if len(failures) > 0 && isIdleRoot(r.at, r.name) {
		r.Kept = failures
		return nil
	}
	if len(r.Unmounted) > 0 && !r.options.DryRun {
		hidden = r.plan.hiddenFiles(r.at, r.plan.stillMounted(r.Unmounted), hiddenInTree)
	}
	r.Kept = slices.Concat(failures, hidden)
	all, err := r.removeTree(ctx, r.at, r.prefix, pathsOf(hidden), r.options)
	for _, kept := range all {
		if kept.Reason != rmtree.Mounted || !holdsAny(kept.Path, failures) {
			r.Kept = append(r.Kept, restate(kept, r.plan, r.Unmounted, r.options.DryRun)...)
		}
	}
	if err == nil && len(r.Unmounted) > 0 && r.options.DryRun {
		return r.dryRunBeneath(ctx)
	}
	return err
}

// dryRunBeneath repeats a dry run on the tree as the unmounts would leave it.
func (r *remover) dryRunBeneath(ctx context.Context) error {
	bare, err := treewalk.OpenBare(r.at)
	if err != nil {
		r.Kept = append(r.Kept, keepUnseen(r.Path, err))
		return nil
	}
	defer unix.Close(bare)
	staying := r.plan.stillMounted(r.Unmounted)
	r.Kept = append(r.Kept, r.plan.hiddenFiles(bare, staying, hiddenInTree)...)
	options := r.options
	options.Scan = rmtree.ScanNone // The first run has found what other mounts need.
	all, err := r.removeTree(ctx, bare, treewalk.ProcPath(bare)+"/", append(staying, pathsOf(r.Kept)...), options)
	for _, kept := range all {
		r.Kept = append(r.Kept, keepAs(kept))
	}
	return err
}

// removeTree runs rmtree on the tree in the directory at, which prefix leads to.
// It leaves the paths in skip, and returns what else it kept.
func (r *remover) removeTree(ctx context.Context, at int, prefix string, skip []string, options rmtree.Options) ([]*rmtree.KeptError, error) {
	for _, path := range skip {
		options.Keep = append(options.Keep, "."+strings.TrimPrefix(path, r.prefix+r.name))
	}
	// A user who names a drained root means it to be deleted with its data.
	options.KeepDir = keepRoots
	if isIdleRoot(at, r.name) {
		options.KeepDir = keepProtected
	}
	result, err := rmtree.RemoveContext(ctx, prefix+r.name, options)
	r.Files, r.Dirs = result.Files, result.Dirs
	all := rmtree.Kept(err)
	if len(all) > 0 {
		err = ctx.Err()
	}
	for _, kept := range all {
		kept.Path = r.prefix + strings.TrimPrefix(kept.Path, prefix)
	}
	return slices.DeleteFunc(all, func(kept *rmtree.KeptError) bool { return kept.Reason == rmtree.Excluded && kept.Err == nil }), err
}

func isIdleRoot(at int, name string) bool {
	fd, err := treewalk.OpenDir(at, name)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	why := inspect(fd, name)
	return why != nil && why.yieldsToName()
}

func keepRoots(dir int, name string) error {
	if err := inspect(dir, name); err != nil {
		return err
	}
	return nil
}

func pathsOf(kept []Kept) (paths []string) {
	for _, k := range kept {
		paths = append(paths, k.Path)
	}
	return paths
}

// restate explains what rmtree kept, given the unmounts that were made, or in a dry run
// would be.
func restate(kept *rmtree.KeptError, plan *unmountPlan, unmounted []string, dryRun bool) []Kept {
	switch {
	case plan == nil && kept.Reason == rmtree.Mounted:
		return []Kept{keepMounted(kept.Path)}
	case plan != nil && kept.Err == nil && (dryRun || kept.Reason == rmtree.Mounted):
		if causes := plan.stillInUse(kept.Path, unmounted); dryRun || len(causes) > 0 {
			return causes
		}
	}
	return []Kept{keepAs(kept)}
}

func holdsAny(dir string, kept []Kept) bool {
	return slices.ContainsFunc(kept, func(k Kept) bool { return fspath.Contains(dir, k.Path) })
}

func planFor(ctx context.Context, at int, prefix, name string) (*unmountPlan, error) {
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
