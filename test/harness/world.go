package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/journal"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/sandbox"
)

// realRoot is the root as the kernel spells it.
func (h *Host) realRoot() string {
	if resolved, err := filepath.EvalSymlinks(h.Root); err == nil {
		return resolved
	}
	return h.Root
}

// Mounts returns the mounts beneath the root, without the root's own.
func (h *Host) Mounts() []mounts.Mount {
	h.tb.Helper()
	table, err := mounts.Read()
	h.Must(err)
	prefix := h.realRoot() + "/"
	return slices.DeleteFunc(table, func(m mounts.Mount) bool { return !strings.HasPrefix(m.Path, prefix) })
}

// Leftovers describes what a host with no workloads should not have: mounts,
// entries in the staging and workloads directories, journal records,
// attachments, loop devices, and whatever its drivers are still owed.
func (h *Host) Leftovers() error {
	h.tb.Helper()
	var left []error
	note := func(format string, args ...any) { left = append(left, fmt.Errorf("left: "+format, args...)) }
	for _, m := range h.Mounts() {
		note("a mount at %s", m.Path)
	}
	for _, dir := range []string{layout.Staging, layout.Workloads} {
		entries, _ := os.ReadDir(filepath.Join(h.Root, dir))
		for _, entry := range entries {
			note("%s/%s", dir, entry.Name())
		}
	}
	if n, err := journal.Count(filepath.Join(h.Root, layout.Journal)); n > 0 || err != nil {
		note("%d journal records (%v)", n, err)
	}
	for _, attachment := range Get[api.Attachment](h, "attachments") {
		note("attachment %+v", attachment)
	}
	for _, device := range sandbox.Loops(h.realRoot()) {
		note("loop device %s", device)
	}
	for _, d := range h.drivers {
		for _, volume := range d.Volumes() {
			if len(volume.Attached)+len(volume.Staged)+len(volume.Published) > 0 {
				note("at the driver, %v", volume)
			}
		}
		for _, call := range d.Violations() {
			note("violation %v", call)
		}
	}
	return errors.Join(left...)
}

// WantNothingLeft fails the test if there are Leftovers now. To wait for there
// to be none, give that to sandbox.Eventually.
func (h *Host) WantNothingLeft() {
	h.tb.Helper()
	h.Must(h.Leftovers())
}
