//go:build system

package treewalk

import (
	"fmt"
	"os/exec"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/sandbox"
	tt "github.com/belay-storage/belay/test/treetest"
)

// tally is a visitor that counts its visits to each path.
type tally struct {
	mu     sync.Mutex
	visits map[string]int
}

func (v *tally) Open(at int, dir *Dir[struct{}]) (int, error) { return OpenDir(at, dir.Name) }
func (v *tally) Leave(int, *Dir[struct{}]) error              { return nil }
func (v *tally) Fail(*Dir[struct{}], string, error)           {}

func (v *tally) File(_ int, parent *Dir[struct{}], name string) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.visits[parent.Path(name)]++
	return nil
}

func TestLanesAreTheGroupsOfXFSAndMissNoFile(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.xfs", "mount")
	tt.Enter(t, "disk/")
	const groups = 5
	for _, args := range [][]string{
		{"mkfs.xfs", "-q", "-d", fmt.Sprint("file,name=image,size=700m,agcount=", groups)},
		{"mount", "-o", "loop", "image", "disk"},
	} {
		if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", args[0], err, out)
		}
	}
	var files []string
	for i := range 1000 {
		files = append(files, fmt.Sprintf("disk/tree/%d/%d/%d", i/500, i/10, i))
	}
	tt.Make(t, files...)
	at, err := unix.Open("disk", unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	tt.Must(t, err)
	defer unix.Close(at)

	visitor := &tally{visits: map[string]int{}}
	Walk(t.Context(), at, &Dir[struct{}]{Name: "disk/"}, "tree", visitor)
	lanes, seen := findLanes(at), map[uint64]bool{}
	for _, file := range files {
		var stat unix.Stat_t
		tt.Must(t, unix.Stat(file, &stat))
		seen[stat.Ino>>lanes.shift] = true
		if visitor.visits[file] != 1 {
			t.Fatalf("%s had %d visits", file, visitor.visits[file])
		}
	}
	// XFS puts each new directory in the next group.
	if len(lanes.all) != groups || len(seen) != groups || !seen[groups-1] {
		t.Errorf("found %d lanes, and files in the groups %v; want %d of each", len(lanes.all), seen, groups)
	}
}
