// Package rmtree deletes a directory tree on Linux, and nothing that is
// mounted in it. Use [Remove] in place of os.RemoveAll, which deletes through
// mounts and hangs on dead ones.
//
// It never enters or waits on a mount, be that another filesystem, a bind of
// the same one, a bound file or the path itself, and it follows no symlink.
// The kernel enforces both at every step, so they also hold for a mount or
// symlink that arrives during the walk. That takes Linux 5.10; where openat2 is
// missing or filtered, nothing is deleted and the error matches
// [errors.ErrUnsupported].
//
// It also keeps what is a mount point in another mount namespace, and what is
// the source of a mount in any. That rests on one scan of /proc before the
// walk, which has limits: see [Scan].
//
// Only the last name of the path is protected. The directories that lead to it
// are resolved as usual, through symlinks and mounts.
package rmtree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/treewalk"
)

// Scan says how to look for the mounts that a walk cannot meet: those in other
// namespaces, and those whose source is in the tree. No scan sees a mount that
// is made after it, or a process outside the caller's PID namespace.
type Scan int

const (
	// ScanBestEffort goes by the namespaces that the caller may inspect.
	ScanBestEffort Scan = iota
	// ScanComplete deletes nothing if a namespace could not be inspected.
	ScanComplete
	// ScanNone does not look. Mounts in the tree are still never entered.
	ScanNone
)

// Options adjusts [RemoveContext]. The zero value is what [Remove] uses.
type Options struct {
	// DryRun changes nothing, and reports what would be removed and kept.
	DryRun bool
	Scan   Scan
	// Keep lists paths to leave alone, with all beneath them. They are relative
	// to the path that is removed, which is itself ".".
	Keep []string
	// KeepDir is shown each directory before anything in it is removed. If it
	// returns an error, the directory is left whole for that reason. It is called
	// from several goroutines, and must not keep, close or read from fd.
	KeepDir func(fd int, name string) error
	// Progress is told the totals so far, a few times a second. It is called
	// from one other goroutine, and never after RemoveContext has returned.
	Progress func(Result)
}

// Result counts what was removed.
type Result struct {
	// Files counts every entry that is not a directory.
	Files int64
	Dirs  int64
}

// Remove removes path and all beneath it that is safe to remove. A missing path
// is no error. The empty path, "/", and a path that ends in "." or ".." are
// refused with an [fs.PathError] that matches EINVAL.
//
// The error holds a [*KeptError] for each thing kept, though not for the
// directories that lead to it. [errors.As] finds the first, and [Kept] all.
func Remove(path string) error {
	_, err := RemoveContext(context.Background(), path, Options{})
	return err
}

// RemoveContext is [Remove] with options. If ctx ends first, it leaves the rest
// of the tree and the error matches ctx.Err().
func RemoveContext(ctx context.Context, path string, options Options) (Result, error) {
	prefix, name, err := treewalk.Split(path)
	if options.Scan < ScanBestEffort || options.Scan > ScanNone {
		err = fmt.Errorf("%w: Options.Scan is %d, which is none of the constants", unix.EINVAL, options.Scan)
	}
	for _, kept := range options.Keep {
		if !filepath.IsLocal(kept) {
			err = fmt.Errorf("%w: Options.Keep has %q, which is not a relative path inside the tree", unix.EINVAL, kept)
		}
	}
	if err != nil {
		return Result{}, &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	at, err := treewalk.OpenBase(prefix)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return Result{}, nil
	}
	if err != nil {
		return Result{}, &KeptError{Path: prefix + name, Reason: Failed, Err: err}
	}
	defer unix.Close(at)

	base := &dir{Name: prefix}
	if options.Scan != ScanNone || len(options.Keep) > 0 {
		// A missing path and a mount point are settled at once.
		if err := probe(at, name); errors.Is(err, unix.ENOENT) {
			return Result{}, nil
		} else if errors.Is(err, unix.EXDEV) {
			return Result{}, &KeptError{Path: prefix + name, Reason: Mounted}
		}
	}
	if options.Scan != ScanNone {
		base.State.pins, err = findPins(ctx, at, name)
		if err != nil && options.Scan == ScanComplete && ctx.Err() == nil {
			return Result{}, &KeptError{Path: prefix + name, Reason: Unchecked, Err: err}
		}
	}
	for _, kept := range options.Keep {
		base.State.pins = base.State.pins.with(filepath.Join(name, kept), &KeptError{Reason: Excluded})
	}
	r := &remover{dryRun: options.DryRun, keepDir: options.KeepDir}
	if options.Progress != nil {
		defer r.reportTo(options.Progress)()
	}
	treewalk.Walk(ctx, at, base, name, r)
	return r.result(), r.err(ctx)
}
