//go:build system

package soak

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// faultMark sets the soak's own lines apart in serve's log.
const faultMark = "SOAK"

// note counts a fault, and puts it among the lines that it may explain.
func (r *rig) note(fault string, details ...string) {
	r.counts.add("faults", fault)
	fmt.Fprintln(r.log, time.Now().Format("15:04:05.000"), faultMark, fault, details)
}

// makeTrouble deals faults from a shuffled deck, so that the shortest round has each.
func (a actor) makeTrouble(s stage) error {
	deck := []func() error{a.failCalls, a.failCalls, a.stallCalls, a.lie, a.restartDriver}
	if s.killsServe {
		deck = append(deck, a.killServe, a.killServe)
	}
	if s.killsHelper {
		deck = append(deck, a.killHelper)
	}
	for began, dealt := time.Now(), 0; a.ctx.Err() == nil && (dealt < len(deck) || time.Since(began) < a.length); dealt++ {
		if dealt%len(deck) == 0 {
			a.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		a.pause(min(400*time.Millisecond, a.length/8))
		if err := deck[dealt%len(deck)](); err != nil {
			return err
		}
	}
	for _, d := range a.drivers {
		d.Clear()
	}
	return nil
}

// aim waits for a moment at which belay is likely to be in the middle of something.
func (a actor) aim() {
	select {
	case <-a.changing:
		a.pause(30 * time.Millisecond)
	case <-time.After(a.length / 8):
	}
}

func (a actor) killServe() error {
	a.aim()
	a.note("kills of serve")
	_ = a.end(syscall.SIGKILL) // reports the signal
	a.pause(200 * time.Millisecond)
	return a.serve()
}

func (a actor) killHelper() error {
	a.aim()
	if pid := a.helper(); pid != 0 {
		a.note("kills of the helper")
		return unix.Kill(pid, unix.SIGKILL)
	}
	return nil
}

// The test driver can leak a loop device if it is killed, so the one that has them is spared.
func (a actor) restartDriver() error {
	name := pick(a, attaching, plain)
	a.aim()
	a.note("driver restarts", name)
	a.drivers[name].Kill()
	a.pause(300 * time.Millisecond)
	a.drivers[name].Restart()
	return nil
}

// inject replaces a driver's last fault, so that none piles up and every stall ends.
func (a actor) inject(what, driver string, fault testdriver.Fault) error {
	fault.Times = 1 + a.IntN(3)
	a.note(what, driver, fmt.Sprintf("%+v", fault))
	a.drivers[driver].Clear()
	a.drivers[driver].Inject(fault)
	return nil
}

func (a actor) anyMethod() testdriver.Method {
	return pick(a, "", "", testdriver.Create, testdriver.Attach, testdriver.Stage, testdriver.Publish,
		testdriver.Unpublish, testdriver.Unstage, testdriver.Detach, testdriver.Delete)
}

func (a actor) failCalls() error {
	code := pick(a, codes.Internal, codes.Unavailable, codes.DeadlineExceeded, codes.Aborted)
	return a.inject("driver failures", pick(a, attaching, plain, devices), testdriver.Fault{Method: a.anyMethod(), After: a.oneIn(2), Code: code})
}

func (a actor) stallCalls() error {
	return a.inject("driver stalls", pick(a, attaching, plain, devices), testdriver.Fault{Method: a.anyMethod(), After: a.oneIn(2), Stall: true})
}

// lie tells only those that a caller can find out. Nothing shows that a driver has
// kept a deleted volume, an inline one, or a device that is no longer mounted.
func (a actor) lie() error {
	driver := pick(a, attaching, plain, devices)
	methods := []testdriver.Method{testdriver.Create, testdriver.Attach, testdriver.Stage, testdriver.Publish}
	if driver == attaching {
		methods = append(methods, testdriver.Unpublish, testdriver.Unstage)
	}
	return a.inject("driver lies", driver, testdriver.Fault{Method: pick(a, methods...), Lie: true})
}

// hang is the life of a CSI volume that is a FUSE filesystem, which hangs and then
// recovers or dies. A later stage finds a plain directory that holds the same file.
func (a actor) hang() error {
	handle := a.word()
	dir := a.drivers[attaching].AddVolume(handle)
	a.Write(filepath.Join(dir, fusetest.File), fusetest.Contents)
	fs := fusetest.Mount(a.t, dir)
	defer fs.Kill()
	l := a.newLife(kind{name: "csi-fuse", source: claimed, retained: true, object: claim(`storageClassName: "", volumeName: `+handle) + fmt.Sprintf(
		"---\n{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {capacity: {storage: 1Gi}, csi: {driver: %s, volumeHandle: %[1]s}}}\n",
		handle, attaching)})
	workload := l.ref(api.KindWorkload, "remote")
	var now handout
	readable := func() (err error) {
		if now, err = l.handOut(workload.Name, l.volumes[0]); err != nil {
			return err
		}
		return startsWith(filepath.Join(now.path, fusetest.File), fusetest.Contents)
	}
	l.step("up", func() error {
		if _, err := l.apply(l.namespace, l.manifest(workload.Name)); err != nil {
			return err
		}
		// The first mount counts as use, and would hold up the unstage that follows a lie.
		sandbox.Eventually(a.t, func() error {
			_, err := harness.MountID(layout.Point{Volume: layout.VolumeID(attaching, handle)}.Mount(a.Root))
			return err
		})
		return errors.Join(unix.Unmount(dir, unix.MNT_DETACH), l.ready(workload.Name), readable())
	})
	if m, _, _ := mounts.At(now.path); m.Type != fusetest.Type {
		l.down(workload.Name) // it was staged again, and cannot hang
		return l.end()
	}
	// The longest outlasts a probe. The round's end does not cut it short.
	wait := func() { time.Sleep(time.Duration(a.Int64N(int64(min(8*time.Second, a.length/2)) + 1))) }
	switch first := now; a.IntN(3) {
	case 0:
		a.note("mounts that hang and recover", l.namespace)
		fs.Stop()
		wait()
		fs.Resume()
		l.step("check", func() error {
			err := readable()
			if err == nil && now.mount != first.mount {
				err = errors.New("a mount that only hung was replaced")
			}
			return err
		})
	case 1:
		a.note("mounts that hang and die", l.namespace)
		pick(a, fs.Stop, fs.Swallow)()
		wait()
		fs.Kill()
		l.step("check", readable)
	default:
		a.note("mounts deleted while hung", l.namespace)
		pick(a, fs.Stop, fs.Swallow)()
		wait()
		l.step("abandon", func() error { return l.mark(workload) })
		wait()
		fs.Kill()
	}
	l.down(workload.Name)
	l.step("check", func() error {
		_, err := os.Stat(filepath.Join(dir, fusetest.File))
		return err
	})
	return l.end()
}
