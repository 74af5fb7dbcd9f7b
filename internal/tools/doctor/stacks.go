package doctor

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/mounts"
)

// tooManyMounts is a number of mounts at one path, or of nested binds of one directory,
// that nobody makes on purpose.
const tooManyMounts = 4

func checkStacks(_ context.Context, e *exam) {
	byPath := map[string][]*mounts.Mount{}
	for m := range e.own.all() {
		if m.Type != "autofs" && m.Path != "/" && e.touches(m.Path) {
			byPath[m.Path] = append(byPath[m.Path], m)
		}
	}
	multiplied := e.checkGrowth(byPath)
	for path, group := range byPath {
		if len(group) < 2 {
			continue
		}
		top := e.own.holding(path)
		if top == nil || top.Path != path || multiplied[top.Shared] != nil && path != multiplied[top.Shared].Path {
			continue
		}
		stack := slices.DeleteFunc(e.own.stack(top), func(m *mounts.Mount) bool { return m.Type == "autofs" })
		if len(stack) < 2 || len(stack) < tooManyMounts && isSystemMount(top) {
			continue
		}
		e.report(finding.Finding{
			Code: "mount-stacked", Severity: finding.Warning, Path: path,
			Message: fmt.Sprintf("%d mounts are stacked here: %s covers %s, which one unmount would bring back", len(stack), describe(top), describe(stack[1])),
			Fix:     "find what mounts it again without looking, and run `umount " + hostconf.Quote(path) + "` until the right one is on top",
		})
	}
	e.checkRoom()
}

// checkGrowth finds shared binds that overlap their own peers, so that each new
// mount is copied onto the copies. It returns the topmost of each peer group.
// A peer inside a peer is no sign by itself: on a systemd host every bind is one.
func (e *exam) checkGrowth(byPath map[string][]*mounts.Mount) map[int]*mounts.Mount {
	tops, members := map[int]*mounts.Mount{}, map[int]int{}
	for _, group := range byPath {
		twins := map[mounts.Place]int{}
		for _, m := range group {
			if m.Shared == 0 {
				continue
			}
			members[m.Shared]++
			twins[m.Origin()]++
			nested := 1
			for above := m; above != nil && nested < tooManyMounts; {
				_, above = e.own.point(above)
				if above != nil && above.Shared == m.Shared && above.Origin() == m.Origin() {
					nested++
				}
			}
			top := tops[m.Shared]
			if max(nested, twins[m.Origin()]) >= tooManyMounts && (top == nil || len(m.Path) < len(top.Path) || len(m.Path) == len(top.Path) && m.Path < top.Path) {
				tops[m.Shared] = m
			}
		}
	}
	multiplied := map[string]bool{}
	for _, m := range tops {
		multiplied[m.Path] = true
	}
	for group, m := range tops {
		// All that is mounted beneath such a bind is multiplied with it.
		if slices.ContainsFunc(slices.Collect(upward(m.Path))[1:], func(dir string) bool { return multiplied[dir] }) {
			continue
		}
		e.report(finding.Finding{
			Code: "mount-table-growth", Severity: finding.Error, Path: m.Path,
			Message: fmt.Sprintf("shared binds of %s overlap here, so each new one multiplies the rest: peer group %d has %d mounts, of %d in the table",
				describe(m), group, members[group], len(e.own.Mounts)),
			Fix: "stop the container that has overlapping rshared (Bidirectional) mounts, and keep only the outer one; then unmount the copies, or reboot",
		})
	}
	return tops
}

func (e *exam) checkRoom() {
	text, _ := os.ReadFile("/proc/sys/fs/mount-max")
	limit, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	if count := len(e.own.Mounts); limit > 0 && count > limit/2 {
		e.report(finding.Finding{
			Code: "mount-table-growth", Severity: finding.Warning, Path: "/",
			Message: fmt.Sprintf("the table has %d mounts; at %d (fs.mount-max) mounting fails with \"no space left on device\"", count, limit),
			Fix:     "find what leaks mounts with `belay mounts`, and unmount them",
		})
	}
}
