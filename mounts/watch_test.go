package mounts_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/sandbox"
)

// mirror is a table kept up to date by Watch alone. Locking it stalls the watch.
type mirror struct {
	sync.Mutex
	paths map[int]string
}

func follow(t *testing.T, k kernel, also func(mounts.Change)) *mirror {
	m := &mirror{paths: map[int]string{}}
	ready, ended := make(chan struct{}), make(chan error, 1)
	go mounts.OnSpareThread(func() {
		ended <- errors.Join(k(), mounts.Watch(t.Context(), func(table mounts.Table) {
			m.paths = pathsByID(table)
			close(ready)
		}, func(c mounts.Change) {
			if also != nil {
				also(c)
			}
			m.Lock()
			defer m.Unlock()
			if path, known := m.paths[c.Mount.ID]; known != c.Removed || known && path != c.Mount.Path {
				t.Errorf("%+v does not follow from %q", c, path)
			}
			if m.paths[c.Mount.ID] = c.Mount.Path; c.Removed {
				delete(m.paths, c.Mount.ID)
			}
		}))
	})
	select {
	case <-ready:
	case err := <-ended:
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("the watch ended with %v", err)
		}
	})
	return m
}

func pathsByID(table mounts.Table) map[int]string {
	paths := map[int]string{}
	for _, m := range table {
		paths[m.ID] = m.Path
	}
	return paths
}

func (m *mirror) catchUp(t *testing.T) {
	t.Helper()
	want := pathsByID(read(t))
	sandbox.Eventually(t, func() error {
		m.Lock()
		defer m.Unlock()
		if !maps.Equal(m.paths, want) {
			return fmt.Errorf("the watch gives %v, the kernel %v", m.paths, want)
		}
		return nil
	})
}

func TestWatchFollowsEachKindOfChange(t *testing.T) {
	onEachKernel(t, func(t *testing.T, k kernel) {
		dir := scratch(t)
		a, b, peer := tmpfs(t, "early", dir, "a"), mkdir(t, dir, "b"), mkdir(t, dir, "peer")
		m := follow(t, k, nil)
		for _, step := range []func(){
			func() {},
			func() { tmpfs(t, "child", a, "child") },
			func() { check(t, unix.Mount(a, b, "", unix.MS_MOVE, "")) },
			func() { setFlags(t, b, unix.MS_SHARED); bind(t, b, peer) },
			func() { tmpfs(t, "propagated", b, "both") },
			func() { tmpfs(t, "stacked", b, "both") },
			func() { check(t, unix.Unmount(b+"/child", 0)); tmpfs(t, "reuses the ID", a) },
			func() { check(t, unix.Unmount(b, unix.MNT_DETACH)) },
		} {
			step()
			m.catchUp(t)
		}
	})
}

func TestWatchMissesNothingWhileItStarts(t *testing.T) {
	onEachKernel(t, func(t *testing.T, k kernel) {
		dir := scratch(t)
		churned := make(chan error)
		go func() {
			var err error
			for i := 0; i < 500 && err == nil; i++ {
				point := dir + "/" + strconv.Itoa(i)
				err = errors.Join(os.Mkdir(point, 0o755), unix.Mount(point, point, "", unix.MS_BIND, ""))
			}
			churned <- err
		}()
		m := follow(t, k, nil)
		check(t, <-churned)
		m.catchUp(t)
	})
}

func TestWatchRecoversFromLostEvents(t *testing.T) {
	limit := 16384
	if text, err := os.ReadFile("/proc/sys/fs/fanotify/max_queued_events"); err == nil {
		limit, err = strconv.Atoi(strings.TrimSpace(string(text)))
		check(t, err)
	}
	dir := scratch(t)
	const size = 512
	tree, twin, doomed := mkdir(t, dir, "tree"), mkdir(t, dir, "twin"), tmpfs(t, "doomed", dir, "doomed")
	for i := range size {
		bind(t, tree, mkdir(t, tree, strconv.Itoa(i)))
	}
	stalled, resume := make(chan struct{}), make(chan struct{})
	stall := sync.OnceFunc(func() { close(stalled); <-resume })
	m := follow(t, kernels["native"], func(mounts.Change) { stall() })
	tmpfs(t, "first", dir, "first")
	<-stalled
	var err error
	for range limit/size + 1 {
		err = errors.Join(err, unix.Mount(tree, twin, "", unix.MS_BIND|unix.MS_REC, ""), unix.Unmount(twin, unix.MNT_DETACH))
	}
	err = errors.Join(err, unix.Unmount(doomed, 0), unix.Mount("late", twin, "tmpfs", 0, ""))
	close(resume)
	check(t, err)
	m.catchUp(t)
}

func TestWatchFallsBackMidway(t *testing.T) {
	dir := scratch(t)
	m := follow(t, kernels["native"], func(mounts.Change) {
		if err := kernels["filtered"](); err != nil {
			t.Error(err)
		}
	})
	for _, name := range []string{"a", "b", "c"} {
		tmpfs(t, name, dir, name)
		m.catchUp(t)
	}
}
