package rmtree_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/rmtree"
	tt "github.com/belay-storage/belay/test/treetest"
)

// stepper acts in the middle of a walk, which asks for Err at every entry.
type stepper struct {
	context.Context
	left atomic.Int64
	act  func()
}

func atStep(ctx context.Context, step int, act func()) *stepper {
	s := &stepper{Context: ctx, act: act}
	s.left.Store(int64(step))
	return s
}

func (s *stepper) Err() error {
	if s.left.Add(-1) == 0 {
		s.act()
	}
	return s.Context.Err()
}

// atEveryStep removes a new tree once for each step at which act can come. The
// last step is left out, since it follows the walk.
func atEveryStep(t *testing.T, prepare, act func(), check func(err error)) {
	options := rmtree.Options{Scan: rmtree.ScanNone}
	for step, steps := 0, 1; step < steps; step++ {
		tt.Enter(t)
		prepare()
		ctx := atStep(t.Context(), step, act)
		_, err := rmtree.RemoveContext(ctx, "tree", options)
		if step == 0 {
			steps = int(-ctx.left.Load())
			continue
		}
		check(err)
	}
}

// raceWith removes a new tree many times, while disturb runs in a loop.
func raceWith(t *testing.T, prepare, disturb, check func()) {
	for range 100 {
		prepare()
		var stop atomic.Bool
		var racer sync.WaitGroup
		started := make(chan struct{})
		racer.Go(func() {
			for close(started); !stop.Load(); {
				disturb()
			}
		})
		<-started
		_ = removeUnscanned("tree") // what stays depends on the race
		stop.Store(true)
		racer.Wait()
		check()
		tt.Must(t, removeUnscanned("tree"))
	}
}

func TestMountThatArrivesAtAnyStepIsKept(t *testing.T) {
	var mounted error
	atEveryStep(t,
		func() { tt.Make(t, append(grid("tree", 3, 2), "tree/d1/sub/f", "data/f0", "data/sub/f")...) },
		func() { mounted = unix.Mount("data", "tree/d1", "", unix.MS_BIND, "") },
		func(err error) {
			tt.Intact(t, "data/f0", "data/sub/f")
			if mounted != nil {
				tt.Only(t, ".", "data/f0", "data/sub/f")
				return
			}
			wantKept(t, err, reasons{"tree/d1": rmtree.Mounted})
			tt.Only(t, "tree", "d1/f0", "d1/sub/f")
		})
}

func TestRaceWithMounts(t *testing.T) {
	tt.Enter(t, "data/f0")
	raceWith(t,
		func() { tt.Make(t, grid("tree", 20, 4)...) },
		func() {
			for i := range 20 {
				if dir := fmt.Sprint("tree/d", i); unix.Mount("data", dir, "", unix.MS_BIND, "") == nil {
					defer unix.Unmount(dir, unix.MNT_DETACH) //nolint:errcheck // the next removal would report it
				}
			}
		},
		func() { tt.Intact(t, "data/f0") })
}

func exchange(a, b string) {
	_ = unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE) // one may be gone
}

func TestSymlinkSwappedInAtAnyStepIsNotFollowed(t *testing.T) {
	for _, victim := range []string{"tree", "tree/d1", "tree/d1/f0"} {
		atEveryStep(t,
			func() {
				tt.Make(t, append(grid("tree", 3, 2), "data/f0", "data/d1/f0")...)
				dir, _ := os.Getwd()
				tt.Must(t, os.Symlink(dir+"/data", "link"))
			},
			func() { exchange("link", victim) },
			func(err error) {
				tt.Must(t, err)
				tt.Intact(t, "data/f0", "data/d1/f0")
				if _, err := os.Lstat("tree"); err == nil {
					t.Fatal("the tree is still there")
				}
			})
	}
}

func TestRaceWithSymlinks(t *testing.T) {
	dir := tt.Enter(t, "data/f0")
	raceWith(t,
		func() {
			tt.Make(t, grid("tree", 20, 4)...)
			for i := range 20 {
				tt.Must(t, os.Symlink(dir+"/data", fmt.Sprint("tree/d", i, "/link")))
				tt.Make(t, fmt.Sprint("tree/d", i, "/dir/f0"))
			}
		},
		func() {
			for i := range 20 {
				exchange(fmt.Sprint("tree/d", i, "/link"), fmt.Sprint("tree/d", i, "/dir"))
			}
		},
		func() { tt.Intact(t, "data/f0") })
}

// The trees here are deep enough that the walk closes directories and must find
// its way back. Whoever came back through ".." would meet these same names.
var bystanders = []string{"outside/before/canary", "outside/after/canary", "outside/file", "before/canary", "after/canary"}

func TestDirectoryMovedOutAtAnyStepLeadsNowhereElse(t *testing.T) {
	for _, depth := range []int{2, 3} {
		atEveryStep(t,
			func() {
				tt.Make(t, append(bystanders, "tree/")...)
				unix.Close(descend(t, "tree", 14))
			},
			func() { _ = unix.Rename("tree"+strings.Repeat("/d", depth), "outside/d") },
			func(err error) {
				tt.Must(t, err)
				tt.Intact(t, bystanders...)
				tt.Must(t, removeUnscanned("outside/d"))
				tt.Only(t, ".", bystanders...)
			})
	}
}

func TestRaceWithMoves(t *testing.T) {
	tt.Enter(t, bystanders...)
	raceWith(t,
		func() {
			tt.Make(t, "tree/")
			unix.Close(descend(t, "tree", 60))
		},
		func() {
			_ = unix.Rename("tree/d/d", "outside/d")
			_ = unix.Rename("outside/d", "tree/d/d")
		},
		func() {
			tt.Intact(t, bystanders...)
			tt.Must(t, removeUnscanned("outside/d"))
		})
}

func TestFilesMadeAtAnyStepGoToo(t *testing.T) {
	atEveryStep(t,
		func() { tt.Make(t, grid("tree", 3, 2)...) },
		func() {
			_ = os.Mkdir("tree/late", 0o755)
			_ = os.WriteFile("tree/d1/late", nil, 0o644)
			if os.Remove("tree/d2/f1") == nil {
				tt.Make(t, "tree/d2/f1/now-a-directory")
			}
		},
		func(err error) {
			tt.Must(t, err)
			tt.Only(t, ".")
		})
}

func TestRelentlessWriterDoesNotHoldTheWalk(t *testing.T) {
	tt.Enter(t, "tree/busy/", "tree/idle/file")
	ctx := atStep(t.Context(), 1, nil)
	made := 0
	ctx.act = func() {
		made++
		tt.Make(t, fmt.Sprint("tree/busy/", made))
		ctx.left.Store(1)
	}
	_, err := rmtree.RemoveContext(ctx, "tree", rmtree.Options{Scan: rmtree.ScanNone})
	wantKept(t, err, reasons{"tree/busy": rmtree.Failed})
	if !errors.Is(err, unix.ENOTEMPTY) {
		t.Errorf("got %v, want ENOTEMPTY", err)
	}
}

func TestConcurrentRemovalsOfOneTreeAllSucceed(t *testing.T) {
	tt.Enter(t, grid("tree", 100, 10)...)
	var removers sync.WaitGroup
	for range 4 {
		removers.Go(func() {
			if err := rmtree.Remove("tree"); err != nil {
				t.Error(err)
			}
		})
	}
	removers.Wait()
	tt.Only(t, ".")
}
