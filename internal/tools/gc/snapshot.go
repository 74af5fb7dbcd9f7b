package gc

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/treeuse"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/mounts"
)

// snapshotLifetime is how long sandboxes share one snapshot.
const snapshotLifetime = time.Second

// snapshot is what used files on the machine at one moment.
type snapshot struct {
	scan  *mounts.Scan
	usage *mounts.Usage
	// loops holds the file behind each loop device.
	loops map[string]string
	swaps []string
	taken time.Time
}

// snapshotCache shares each snapshot among the sandboxes, since a scan of every process is
// slow.
type snapshotCache struct {
	mu         sync.Mutex
	latest     *snapshot
	incomplete error
}

func (s *snapshotCache) currentUse(ctx context.Context) (*snapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest != nil && time.Since(s.latest.taken) < snapshotLifetime {
		return s.latest, nil
	}
	usage, err := mounts.ScanUsage(ctx)
	if err != nil {
		return nil, err
	}
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	if usage.Incomplete != nil {
		s.incomplete = usage.Incomplete
	}
	s.latest = &snapshot{scan: scan, usage: usage, loops: loop.Files(), swaps: swapFiles(), taken: time.Now()}
	return s.latest, nil
}

func (s *snapshotCache) unseen() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.incomplete == nil {
		return ""
	}
	return s.incomplete.Error()
}

// isOwn recognises the files that this process's own walks and unmounts have open.
func isOwn(use mounts.Use) bool { return use.Process.PID == os.Getpid() && use.Kind == mounts.OpenFile }

// swapFiles returns the files and devices that the kernel swaps to.
func swapFiles() (files []string) {
	text, _ := os.ReadFile("/proc/swaps") // A kernel that cannot swap has no such file.
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "/") {
			files = append(files, unescape.Replace(strings.Fields(line)[0]))
		}
	}
	return files
}

// user names a process, loop device or swap area that has a file of the tree.
func (v *snapshot) user(tree *treeuse.Tree, shown string) *Kept {
	for _, use := range v.usage.Of(tree.Place) {
		if !isOwn(use) {
			return new(keep(shown, InUse, use.Process, "it is in use by "+who.Holds(use)))
		}
	}
	if len(v.loops)+len(v.swaps) == 0 {
		return nil
	}
	for _, path := range tree.Home.Mounts.Paths(tree.Place) {
		for _, file := range v.swaps {
			if fspath.Contains(path, file) {
				return new(keep(shown, InUse, mounts.Process{}, file+" is a swap file; run swapoff on it first"))
			}
		}
		for device, file := range v.loops {
			if fspath.Contains(path, file) {
				return new(keep(shown, InUse, mounts.Process{}, fmt.Sprintf("%s is the file of the loop device %s; unmount and detach that first", file, device)))
			}
		}
	}
	return nil
}
