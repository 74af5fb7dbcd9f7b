package docker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestRepeatedIDReleasesNothingEarly(t *testing.T) {
	h := served(t)
	path := h.use("db", "a")
	// Before the container has bound the path, only the calls can keep it.
	h.ok("Mount", "db", "a")
	h.ok("Unmount", "db", "a")
	h.ok("Unmount", "db", "stranger")
	h.wantKept("db")
	// Afterwards the kernel does, whatever they say.
	container := h.contain(path)
	for range 3 {
		h.ok("Unmount", "db", "a")
	}
	h.wantKept("db")
	container.Kill()
	h.awaitNothingLeft()
	wantNoWrites(t, path)
}

func TestLostUnmountLeaksNothing(t *testing.T) {
	h := served(t)
	h.withDriver()
	h.use("db", "a", "class=csi")
	container := h.contain(h.ok("Mount", "db", "a").Mountpoint)
	h.outlastAudits()
	h.wantKept("db")
	container.Kill()
	h.awaitNothingLeft()
}

// Podman restarts a container with no Unmount and no Mount.
func TestAuditBetweenTwoRunsOfAContainerReleasesNothing(t *testing.T) {
	h := served(t, "--audit", "8s", "--log-level", "debug")
	first := h.contain(h.use("db", "a"))
	path := h.ok("Path", "db").Mountpoint
	h.Write(path+"/canary", "alive")
	h.outlastAudits()
	first.Kill()
	h.belay.Await(`no container has a Docker volume" volume=db`)
	second := h.contain(path)
	h.ok("Unmount", "db", "stranger") // it waits for an audit that is in progress
	h.wantKept("db")
	h.WantFile(path+"/canary", "alive")
	second.Kill()
	h.awaitNothingLeft()
}

func TestKilledBelayKeepsWhatIsUsedOrPromisedAndNoMore(t *testing.T) {
	h := served(t)
	used, promised := h.contain(h.use("used", "a")), h.use("promised", "b")
	stopped := h.contain(h.use("stopped", "c"))
	h.awaitSeen("used")
	h.awaitSeen("stopped")
	h.belay.Kill()
	stopped.Kill()
	h.serve() // and no Activate follows
	h.ok("Unmount", "promised", "stranger")
	h.wantKept("promised")
	late := h.contain(promised)
	h.awaitReleased("stopped")
	h.wantKept("used")
	h.wantKept("promised")
	h.awaitSeen("promised")
	used.Kill()
	late.Kill()
	h.awaitNothingLeft()
}

func TestPathRefusesWritesWhereverBelayIsKilled(t *testing.T) {
	t.Parallel()
	for _, point := range []string{"docker.covered", "docker.unbind.after"} {
		t.Run(point, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			h.serve("BELAY_FAULT=" + point + ":1")
			h.ok("Create", "db")
			_, _ = h.post(t.Context(), "VolumeDriver.Mount", body("db", "a"))
			_, _ = h.post(t.Context(), "VolumeDriver.Unmount", body("db", "a"))
			h.belay.Wait().Want(harness.Killed)
			path := filepath.Join(h.Root, "docker/db/data")
			wantNoWrites(t, path)
			// A runtime sets the flags of its own bind.
			h.shell(`mount --make-rslave /; mount --bind "$1" "$2"; mount -o remount,bind,rw "$2"; touch "$2/stray"`, path, sandbox.Dir(t)).
				Wait().Want(1, "Read-only")
			h.serve()
			h.awaitNothingLeft()
			wantNoWrites(t, path)
			h.Write(h.ok("Mount", "db", "a").Mountpoint+"/file", "")
		})
	}
}

func TestRebootLeavesNoPathToWriteTo(t *testing.T) {
	h := served(t)
	path, strayed := h.use("db", "a"), h.use("strayed", "b")
	h.Write(path+"/canary", "alive")
	h.belay.Kill()
	for _, m := range slices.Backward(h.Mounts()) {
		h.Must(unix.Unmount(m.Path, unix.MNT_DETACH))
	}
	if os.WriteFile(path+"/stray", nil, 0o644) == nil {
		t.Fatal("the path takes writes before belay has started")
	}
	h.Write(strayed+"/stray", "made with its parents")
	h.serve()
	wantNoWrites(t, path)
	h.WantFile(h.ok("Mount", "db", "a").Mountpoint+"/canary", "alive")
	h.call("Mount", "strayed", "b").wantErr(t, "written while the volume was not mounted")
	h.WantFile(strayed+"/stray", "made with its parents")
}

// It is not parallel, since its namespace has a private copy of every test's mounts.
func TestContainerThatStartsDuringAReleaseKeepsTheVolume(t *testing.T) {
	h := newHost(t)
	h.serve()
	path := h.use("db", "a")
	container := h.shell(`mount --make-rprivate /; echo unshared; until [ -e "$3" ]; do sleep 0.05; done; mount --bind "$1" "$2"; printf alive >"$2/canary"`,
		path, sandbox.Dir(t), h.Dir+"/go")
	container.Await("unshared")
	h.ok("Unmount", "db", "a")
	h.Write("go", "")
	container.Await("running")
	h.ok("Unmount", "db", "a") // it waits for an audit that is in progress
	h.wantKept("db")
	h.WantFile(path+"/canary", "alive")
	container.Kill()
	h.ok("Unmount", "db", "a")
	h.awaitNothingLeft()
}

func TestCallersThatComeAndGoAlwaysGetTheVolume(t *testing.T) {
	h := served(t)
	h.withDriver()
	h.ok("Create", "db", "class=csi")
	const callers, rounds = 3, 8
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			for round := range rounds {
				a, err := h.post(t.Context(), "VolumeDriver.Mount", body("db", fmt.Sprint(caller)))
				if err != nil || a.Err != "" {
					t.Error(a, err)
					return
				}
				if err := os.WriteFile(fmt.Sprintf("%s/%d-%d", a.Mountpoint, caller, round), nil, 0o644); err != nil {
					t.Error(err)
				}
				_, _ = h.post(t.Context(), "VolumeDriver.Unmount", body("db", fmt.Sprint(caller)))
			}
		})
	}
	running.Wait()
	h.awaitNothingLeft()
	if files, err := os.ReadDir(h.ok("Mount", "db", "a").Mountpoint); len(files) != callers*rounds {
		t.Error(len(files), err)
	}
}

func TestUsersOnTheHostKeepTheVolume(t *testing.T) {
	h := served(t)
	path := h.use("db", "a")
	file, err := os.Create(path + "/open")
	h.Must(err)
	h.ok("Unmount", "db", "a")
	h.wantKept("db")
	copying := sandbox.Dir(t)
	h.Must(unix.Mount("tmpfs", copying, "tmpfs", 0, ""))
	h.Must(unix.Mount("", copying, "", unix.MS_SHARED, "")) // so that no other test's namespace keeps the bind
	h.Must(os.Mkdir(copying+"/data", 0o755))
	h.Must(unix.Mount(path, copying+"/data", "", unix.MS_BIND, ""))
	h.Must(file.Close())
	h.call("Remove", "db").wantErr(t, "in use")
	h.wantKept("db")
	h.Must(unix.Unmount(copying+"/data", 0))
	h.awaitNothingLeft()
}

func TestHostsOwnMountOfALocalVolumeIsNoUser(t *testing.T) {
	h := served(t)
	disk := sandbox.Dir(t)
	h.Must(unix.Mount("disk", disk, "tmpfs", 0, ""))
	h.claimPath("db", disk)
	container := h.contain(h.ok("Mount", "db", "a").Mountpoint)
	h.shell("mount --make-rslave /").Await("running")
	h.ok("Unmount", "db", "a")
	h.wantKept("db")
	container.Kill()
	h.awaitNothingLeft()
}

func TestMountInsideAVolumeOutlastsAReleaseThatFails(t *testing.T) {
	h := served(t)
	dir := filepath.Dir(filepath.Dir(h.Write("srv/inner/beneath", "")))
	h.Must(unix.Mount("disk", dir+"/inner", "tmpfs", 0, ""))
	h.Write(dir+"/inner/canary", "alive")
	h.claimPath("db", dir)
	path := h.ok("Mount", "db", "a").Mountpoint
	user, err := os.Open(path)
	h.Must(err)
	h.ok("Unmount", "db", "a")
	h.WantFile(path+"/inner/canary", "alive")
	h.Must(user.Close())
	h.awaitNothingLeft()
	h.WantFile(dir+"/inner/canary", "alive")
}

func TestCommandOfBelayRunHasNoDockerVolume(t *testing.T) {
	h := served(t)
	path := h.use("db", "a")
	h.Start("run", "-v", "other:"+h.Dir+"/mnt", "--", "sh", "-ec", `test ! -e "$0"; echo running; exec sleep 600`, path).Await("running")
	h.ok("Unmount", "db", "a")
	h.awaitReleased("db")
}

func TestSlowMountGoesOnAndDelaysNoOther(t *testing.T) {
	h := served(t)
	d := h.withDriver()
	h.ok("Create", "slow", "class=csi")
	d.Inject(testdriver.Fault{Method: testdriver.Stage, Stall: true, Times: 1})
	ctx, giveUp := context.WithCancel(t.Context())
	go h.post(ctx, "VolumeDriver.Mount", body("slow", "a")) //nolint:errcheck // it is given up on
	d.WaitStalled(1)
	giveUp()
	if h.ok("Get", "slow").Volume.Mountpoint+h.ok("Path", "slow").Mountpoint != "" || len(h.listed()) != 1 {
		t.Error("it is shown as mounted, or not at all")
	}
	h.use("quick", "b", "class=csi")
	h.ok("Unmount", "quick", "b")
	h.ok("Remove", "quick")
	d.Release()
	h.ok("Mount", "slow", "a")
	if stages := d.Calls(testdriver.Stage); len(stages) != 2 || !stages[0].OK() {
		t.Error(stages)
	}
	h.ok("Unmount", "slow", "a")
	h.awaitNothingLeft()
}

func TestFailedMountSaysWhyAndIsUndoneWithoutAnUnmount(t *testing.T) {
	h := served(t)
	d := h.withDriver()
	h.ok("Create", "db", "class=csi")
	d.Inject(testdriver.Fault{Method: testdriver.Publish, Code: codes.Internal, Message: "the array is on fire"})
	h.call("Mount", "db", "a").wantErr(t, "publish", "the array is on fire")
	wantNoWrites(t, h.Root+"/docker/db/data")
	h.awaitNothingLeft()
}

func TestDrainTakesTheVolumeOnceItsContainerHasEnded(t *testing.T) {
	h := served(t)
	d := h.withDriver()
	container := h.contain(h.use("db", "a", "class=csi"))
	h.ok("Unmount", "db", "a")
	h.Run("node", "drain", "--timeout", "2s").Want(1)
	if calls := d.Calls(testdriver.Unstage, testdriver.Detach); len(calls) > 0 {
		t.Fatal(calls)
	}
	container.Kill()
	h.awaitNothingLeft()
}

func TestBelayThatCannotSeeContainersMountsNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.shell(`mount --make-rslave /; mount -t proc proc /proc; exec belay --root "$1" serve --docker --docker-socket "$2"`, h.Root, h.socket).Await("serving Docker")
	h.ok("Create", "db")
	h.call("Mount", "db", "a").wantErr(t, "--pid=host")
}

func TestDoctorHasNoQuarrelWithAMountedVolume(t *testing.T) {
	h := served(t)
	h.contain(h.use("db", "a"))
	h.OK("doctor", h.Dir)
}
