package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestDriverMayStartLateBehindALink(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		apply := applying(h, class("")+app("web"), testdriver.DefaultName)
		socket := h.Dir + "/csi.sock"
		h.Must(os.Symlink(socket, filepath.Join(h.Root, layout.Drivers, "link.sock")))
		d := h.Driver(testdriver.Config{Socket: socket})
		apply.Wait().Want(0)
		wantDriversVolume(t, h, d, "web")
	})
}

func TestDriverMayRestartInTheMiddleOfAnyCall(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		// Each process dies after one call's work, and before its answer.
		stallAt := func(i int) {
			d.Config.Faults = nil
			if i < len(lifeCycle) {
				d.Config.Faults = []testdriver.Fault{{Method: lifeCycle[i], Stall: true, After: true}}
			}
			d.Restart()
		}
		stallAt(0)
		for half, verb := range []string{"apply", "delete"} {
			command := h.Feed(class("")+app("web"), verb, "-f", "-")
			for i := range 4 {
				d.WaitStalled(1)
				stallAt(4*half + i + 1)
			}
			command.Wait().Want(0)
			if verb == "apply" {
				wantDriversVolume(t, h, d, "web")
			}
		}
		h.WantNothingLeft()
		equal(t, "volumes at the driver", len(d.Volumes()), 0)
	})
}

func TestVolumeStaysWhileItsDriverIsDown(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		h.Apply(class("") + app("web"))
		wantDriversVolume(t, h, d, "web")
		d.Kill()
		path := h.Path("web", "v")
		deleting := h.Start("delete", "pod", "web")
		deleting.Await(testdriver.DefaultName)
		wantCanary(t, path)
		d.Restart()
		deleting.Wait().Want(0)
		h.WantNothingLeft()
	})
}

func TestEveryFailedCallIsTriedAgain(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		for _, method := range lifeCycle {
			d.Inject(testdriver.Fault{Method: method, Times: 1, Code: codes.Internal, Message: "hiccup"})
		}
		h.Apply(class("")+app("web")).Want(0, "hiccup")
		wantDriversVolume(t, h, d, "web")
		h.Delete(app("web"))
		h.WantNothingLeft()
		equal(t, "volumes at the driver", len(d.Volumes()), 0)
	})
}

func TestCallThatFailedAfterItsWorkIsUndone(t *testing.T) {
	eachWay(t, map[string]testdriver.Method{
		"attach": testdriver.Attach, "stage": testdriver.Stage, "publish": testdriver.Publish,
	}, func(t *testing.T, h *host, method testdriver.Method) {
		d := h.Driver(testdriver.Config{})
		d.Inject(testdriver.Fault{Method: method, After: true, Code: codes.Internal, Message: "hiccup"})
		apply := applying(h, class("")+app("web"), "hiccup")
		h.Delete(app("web"))
		apply.Wait().Want(1)
		h.WantNothingLeft()
		equal(t, "volumes at the driver", len(d.Volumes()), 0)
	})
}

func TestLieYieldsNoReadyWorkload(t *testing.T) {
	eachWay(t, map[string]testdriver.Method{"stage": testdriver.Stage, "publish": testdriver.Publish},
		func(t *testing.T, h *host, method testdriver.Method) {
			d := h.Driver(testdriver.Config{})
			d.Inject(testdriver.Fault{Method: method, Lie: true})
			apply := applying(h, class("")+app("web"))
			awaitCalls(t, d, method, 2)
			equal(t, "apply has ended", apply.Exited(), false)
			equal(t, "output of path", h.Run("path", "web", "v").Want(1).Stdout, "")
			equal(t, "state", h.Workload("web").Status.State, api.StateWaiting)
			d.Clear()
			apply.Wait().Want(0)
			wantDriversVolume(t, h, d, "web")
			h.Delete(app("web"))
			h.WantNothingLeft()
		})
}

func TestLyingTeardownDetachesNothing(t *testing.T) {
	eachWay(t, map[string]testdriver.Method{"unpublish": testdriver.Unpublish, "unstage": testdriver.Unstage},
		func(t *testing.T, h *host, method testdriver.Method) {
			d := h.Driver(testdriver.Config{})
			h.Apply(class("") + app("web"))
			handle := wantDriversVolume(t, h, d, "web")
			d.Inject(testdriver.Fault{Method: method, Lie: true})
			deleting := h.Start("delete", "pod", "web")
			awaitCalls(t, d, method, 2)
			equal(t, "detaches", len(d.Calls(testdriver.Detach)), 0)
			d.Clear()
			deleting.Wait().Want(0)
			h.WantNothingLeft()
			wantCanary(t, d.VolumeDir(handle))
		})
}

func TestTimeoutSaysWhatItWaitsForAndWhy(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		d.Inject(testdriver.Fault{Method: testdriver.Stage, Code: codes.Internal, Message: "the array is on fire"})
		manifest := class("") + app("web")
		// A slow machine may need several tries to come as far as the stage.
		sandbox.Eventually(t, func() error {
			r := h.Feed(manifest, "apply", "-f", "-", "--timeout=500ms").Wait().Want(1)
			_, last, _ := strings.Cut(r.Stderr, "belay: ")
			if !strings.Contains(last, "workload web: volume v: stage: ") || !strings.Contains(last, "the array is on fire") {
				return errors.New(r.String())
			}
			return nil
		})
		h.OK("describe", "pod", "web").Want(0, "the array is on fire")
		d.Clear()
		h.Apply(manifest)
		wantDriversVolume(t, h, d, "web")
	})
}

func TestWaitingCommandDelaysNoOther(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		d.Inject(testdriver.Fault{Method: testdriver.Stage, Stall: true, Times: 1})
		stuck := applying(h, class("")+app("stuck"), "workload stuck: volume v: stage")
		d.WaitStalled(1)
		h.Apply(app("web"))
		wantDriversVolume(t, h, d, "web")
		h.Delete(app("web"))
		d.Release()
		stuck.Wait().Want(0)
		wantDriversVolume(t, h, d, "stuck")
	})
}

func TestManyCommandsAtOnce(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		const count = 6
		all := func(verb, shared string) {
			var commands []*harness.Process
			for i := range count {
				name := fmt.Sprint("web", i)
				commands = append(commands, h.Feed(shared+app(name)+user(name+"-too", "shared"), verb, "-f", "-"), h.Start("get", "pods"))
			}
			for _, command := range commands {
				command.Wait().Want(0)
			}
		}
		all("apply", class("")+claim("shared", "storageClassName: csi"))
		equal(t, "volumes at the driver", len(d.Volumes()), count+1)
		equal(t, "mounts", len(h.Mounts()), 3*count+1)
		all("delete", "")
		h.WantNothingLeft()
		equal(t, "volumes at the driver", len(d.Volumes()), 1)
	})
}

func TestCommandWaitsOnAsServeComesAndGoes(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	apply := applying(h, class("")+app("web"), testdriver.DefaultName)
	serve := h.Serve()
	h.Run("serve").Want(1, "already serves")
	d := h.Driver(testdriver.Config{Faults: []testdriver.Fault{{Method: testdriver.Publish, Stall: true, Times: 1}}})
	d.WaitStalled(1)
	serve.Stop()
	apply.Wait().Want(0)
	wantDriversVolume(t, h, d, "web")
}

func TestStoppingServeLeavesEveryMount(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Driver(testdriver.Config{})
	serve := h.Serve()
	manifest := class("") + app("web") + secret("key", "a: b") + podWith("other", "secret: {secretName: key}")
	h.Apply(manifest)
	before := h.Mounts()
	serve.Stop()
	h.Serve()
	h.Apply(manifest) // waits until the driver has confirmed
	h.Path("web", "v")
	equal(t, "mounts", h.Mounts(), before)
}

func TestVanishedMountIsNotHandedOutAndComesBack(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		h.Apply(class("") + app("web"))
		wantDriversVolume(t, h, d, "web")
		d.Inject(testdriver.Fault{Method: testdriver.Publish, Stall: true})
		h.Must(unix.Unmount(h.Path("web", "v"), unix.MNT_DETACH))
		h.Run("path", "web", "v").Want(1)
		d.Release()
		h.Apply(app("web"))
		wantCanary(t, h.Path("web", "v"))
	})
}
