package rmtree

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Reason is why something was kept. More may be added.
type Reason string

const (
	// Mounted is a mount point at this very path.
	Mounted Reason = "mounted"
	// MountedElsewhere is a mount point in another namespace, or by another
	// path to the same filesystem. Removing it would take the mount from its users.
	MountedElsewhere Reason = "mounted-elsewhere"
	// MountSource is what a bind mount shows, or a layer of an overlay.
	MountSource Reason = "mount-source"
	// Unchecked is a tree for which [ScanComplete] could not see every namespace.
	Unchecked Reason = "unchecked"
	// Excluded is what [Options.Keep] or [Options.KeepDir] asked to keep.
	Excluded Reason = "excluded"
	// Failed is what the system would not remove or list.
	Failed Reason = "failed"
)

// KeptError is one thing that was not removed.
type KeptError struct {
	// Path starts with the path that the caller gave.
	Path   string
	Reason Reason
	// Holder is set for MountedElsewhere and MountSource.
	Holder *Holder
	// Err is the cause of Unchecked and Failed, or what KeepDir returned.
	Err error
}

// Holder is a mount, and a process that has it.
type Holder struct {
	// MountPoint is the mount's path as the process sees it.
	MountPoint string
	// PID is zero for a mount in the caller's own namespace, and in one that
	// has no process.
	PID     int
	Command string
}

func (e *KeptError) Error() string {
	var why string
	switch e.Reason {
	case Mounted:
		why = "it is a mount point; unmount it first"
	case MountedElsewhere:
		why = "it is also the mount point " + e.Holder.describe()
	case MountSource:
		why = "it is the source of the mount at " + e.Holder.describe()
	case Unchecked:
		why = fmt.Sprintf("cannot tell whether a mount uses it: %v", e.Err)
	case Excluded:
		why = cmp.Or(e.Err, errors.New("it is on the list of paths to keep")).Error()
	default:
		why = fmt.Sprint(e.Err)
	}
	return "kept " + printable(e.Path) + ": " + why
}

func (e *KeptError) Unwrap() error { return e.Err }

func (h *Holder) describe() string {
	switch {
	case h == nil:
		return "an unknown path"
	case h.PID == 0:
		return printable(h.MountPoint) + "; unmount that first"
	default:
		return fmt.Sprintf("%s in the mount namespace of process %d (%s); unmount it there, or end the process",
			printable(h.MountPoint), h.PID, printable(h.Command))
	}
}

// printable keeps a name from breaking a log's lines or driving a terminal.
func printable(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return s
	}
	return strconv.Quote(s)
}

// Kept returns every [*KeptError] in err, however it has been wrapped or joined.
func Kept(err error) []*KeptError {
	switch err := err.(type) { //nolint:errorlint // errors.As stops at the first
	case nil:
		return nil
	case *KeptError:
		return []*KeptError{err}
	case interface{ Unwrap() []error }:
		var all []*KeptError
		for _, err := range err.Unwrap() {
			all = append(all, Kept(err)...)
		}
		return all
	default:
		return Kept(errors.Unwrap(err))
	}
}
