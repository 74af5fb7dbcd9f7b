package undo

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestDestroyedVolumeComesBackWithItsClaim(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		manifest := class(api.ClassDir, api.Delete) + claim("")
		h.Apply(manifest)
		write(h, "db", "rows")
		for _, destroy := range [][]string{{"delete", "claim", "db"}, {"volume", "destroy", "db"}} {
			h.OK(destroy...).Want(0, "in the trash until", "`belay volume undelete db` brings it back")
			entry := trash(h)[0]
			if kept := entry.Expires.Sub(entry.Deleted).Round(time.Hour); entry.Claim != "db" || entry.Namespace != "default" || entry.Class != "test" ||
				entry.Size != 16<<20 || entry.Node == "" || kept != 24*time.Hour {
				t.Fatalf("the trash has %+v", entry)
			}
			h.OK("get", "trash").Want(0, entry.Name, "16Mi", "DESTROYED", "GOES")
			h.OK("get", "volumes").Want(0, "no volumes")
			h.Run("-n", "other", "volume", "undelete", "db").Want(1, "namespace default")
			h.OK("volume", "undelete", "db")
			wantData(t, h, "db", "rows")
			wantTrash(t, h)
			h.Apply(manifest).Want(0, "claim db unchanged")
		}
		h.OK("volume", "destroy", "db", "--now").Want(0, "deleted for good")
		awaitEmptyPool(t, h)
	})
}

func TestUndeleteNeverGuessesAndNeverReplaces(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	write(h, "db", "first")
	h.OK("volume", "destroy", "db")
	first := trash(h)[0].Name
	on(h, "db", "test ! -e canary && printf second > canary")
	h.Run("volume", "undelete", "db").Want(1, "other data", "--as")
	h.Run("volume", "destroy", "db", "--now").Want(1, "could mean")
	h.OK("delete", "claim", "db")
	h.Run("volume", "undelete", "db").Want(1, "other data", "--as")
	h.OK("volume", "destroy", "db").Want(0, "undelete pvc-")
	h.Run("volume", "undelete", "db").Want(1, "could mean", first)
	h.Run("volume", "undelete", first, "--as", "Bad/Name").Want(1, "Bad/Name")
	h.OK("volume", "undelete", first, "--as", "old")
	wantData(t, h, "old", "first")
	h.OK("volume", "destroy", "db", "--now").Want(0, "deleted for good")
	h.Run("volume", "undelete", "db").Want(1, "nothing in the trash")
	sandbox.Eventually(t, func() error {
		if left := canaries(h); len(left) != 1 {
			return fmt.Errorf("the pool has %q", left)
		}
		return nil
	})
}

func TestTrashOutlivesItsStore(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	write(h, "db", "rows")
	restore := backUp(h)
	h.OK("volume", "destroy", "db")
	restore()
	h.OK("volume", "undelete", "db")
	wantData(t, h, "db", "rows")

	h.OK("volume", "destroy", "db")
	loseStore(h)
	h.OK("get", "volumes").Want(0, "no volumes")
	h.OK("volume", "undelete", "db")
	wantData(t, h, "db", "rows")
}

func TestRestoredStoreDoesNotDestroyAnUndeletedVolumeAgain(t *testing.T) {
	t.Parallel()
	for _, served := range []bool{false, true} {
		h := harness.New(t)
		write(h, "db", "rows")
		// The store has the word to destroy, and a mount keeps that from being done.
		data := strings.TrimSuffix(canaries(h)[0], "/canary")
		h.Must(unix.Mount(data, h.Dir+"/mnt", "", unix.MS_BIND, ""))
		destroying := h.Start("volume", "destroy", "db")
		destroying.Await("source of the mount")
		destroying.Kill()
		restore := backUp(h)
		h.Must(unix.Unmount(h.Dir+"/mnt", 0))
		h.OK("volume", "create", "other")
		h.OK("volume", "undelete", "db")
		restore()
		if served {
			h.Serve()
		}
		sandbox.Eventually(t, func() error {
			h.OK("volume", "create", "other")
			if claims := harness.Get[api.Claim](h, "claims"); len(claims) > 1 {
				return fmt.Errorf("the claim has not gone: %+v", claims)
			}
			return nil
		})
		wantTrash(t, h)
		wantData(t, h, "db", "rows")
	}
}

func TestRootRemembersTheTimeAndEmptiesWithOrWithoutServe(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Run("serve", "--trash-time=-1h").Want(2, "--trash-time")
	server := h.Serve("--trash-time=1ms", "--audit=20ms")
	write(h, "db", "rows")
	h.OK("volume", "destroy", "db")
	awaitEmptyPool(t, h)
	server.Stop()

	// The deletion stalls, and neither that command nor the next waits for it.
	write(h, "db", "rows")
	stall := h.Write("stall", "")
	h.Env = []string{"BELAY_STALL=trash.condemned:" + stall}
	h.OK("volume", "destroy", "db")
	h.OK("run", "-v", "other:"+h.Dir+"/mnt", "--", "true")
	if len(canaries(h)) != 1 {
		t.Fatal("the deletion did not stall")
	}
	h.Must(os.Remove(stall))
	h.OK("volume", "destroy", "other", "--now")
	awaitEmptyPool(t, h)

	h.Serve("--trash-time=0").Stop()
	write(h, "db", "rows")
	h.OK("volume", "destroy", "db").Want(0, "deleted for good")
	if left := canaries(h); len(left) > 0 {
		t.Fatalf("the trash is off, and the pool has %q", left)
	}
}

func TestTrashGivesWayToAVolumeThatFillsThePool(t *testing.T) {
	t.Parallel()
	for _, served := range []bool{false, true} {
		h := harness.New(t)
		smallPool(h, "64m")
		if served {
			h.Serve("--audit=20ms")
		}
		for _, name := range []string{"older", "newer"} {
			on(h, name, "head -c 12M /dev/zero > canary")
			h.OK("volume", "destroy", name)
		}
		wantTrash(t, h, "newer", "older")
		on(h, "growing", "head -c 32M /dev/zero > file")
		sandbox.Eventually(t, func() error {
			if left := canaries(h); len(left) != 1 {
				return fmt.Errorf("the pool has %q", left)
			}
			return nil
		})
		wantTrash(t, h, "newer")
	}
}

func TestRmAndGcLeaveTheTrashUnlessItsRootIsNamed(t *testing.T) {
	// This runs alone, since another test's `belay run` has a copy of this root's mount.
	h := harness.New(t)
	h.Root = h.Dir + "/sandboxes/root"
	write(h, "db", "rows")
	h.OK("volume", "destroy", "db")
	h.Run("gc", "sandboxes", "--older-than", "0s", "--unmount")
	h.Run("gc", h.Root+"/volumes/dir/.belay-trash", "--older-than", "0s").Want(1, "never collects")
	h.Run("rm", canaries(h)[0]).Want(1, "destroy --now")
	h.Run("rm", "--unmount", "sandboxes").Want(1, "belay root")
	h.WantFile(canaries(h)[0], "rows")
	h.OK("node", "drain")
	h.OK("rm", "--unmount", h.Root)
	if _, err := os.Lstat(h.Root); err == nil {
		t.Fatal("the root is still there")
	}
}

// atTerminal runs belay on a terminal at which the answer has been typed, and returns what that showed.
func atTerminal(t *testing.T, h *harness.Host, answer string, args ...string) (shown string, err error) {
	pts := sandbox.Dir(t)
	h.Must(unix.Mount("devpts", pts, "devpts", 0, "newinstance,ptmxmode=0600"))
	defer func() { h.Must(unix.Unmount(pts, unix.MNT_DETACH)) }()
	screen, err := os.OpenFile(pts+"/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	h.Must(err)
	defer screen.Close()
	h.Must(unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	terminal, err := os.OpenFile(pts+"/0", os.O_RDWR|unix.O_NOCTTY, 0)
	h.Must(err)
	_, err = screen.WriteString(answer + "\n")
	h.Must(err)
	cmd := h.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	err = cmd.Run()
	h.Must(terminal.Close())
	var all bytes.Buffer
	_, _ = all.ReadFrom(screen) // it ends with EIO, now that the terminal is closed
	return all.String(), err
}

func TestTerminalIsAskedOnlyAboutWhatCannotComeBack(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	driver := h.Driver(testdriver.Config{})
	try := func(answer, line, why string, done bool) {
		t.Helper()
		shown, err := atTerminal(t, h, answer, strings.Fields(line)...)
		if strings.Contains(shown, "[y/N]") != (why != "") || !strings.Contains(shown, why) || (err == nil) != done {
			t.Fatalf("%s, answered %q: %v\n%s", line, answer, err, shown)
		}
	}
	manifest := class(testdriver.DefaultName, api.Delete) + claim("")
	h.Apply(manifest)
	try("n", "volume destroy db", "has no trash", false)
	try("", "delete claim db", "has no trash", false)
	if len(driver.Volumes()) != 1 {
		t.Fatal("the volume was destroyed against the answer")
	}
	try("y", "delete claim db", "has no trash", true)
	h.Apply(manifest)
	try("n", "volume destroy db --yes", "", true)
	if left := driver.Volumes(); len(left) > 0 {
		t.Fatalf("left: %v", left)
	}

	write(h, "notes", "kept")
	try("n", "volume destroy notes --now", "skips the trash", false)
	try("n", "volume destroy notes", "", true)
	try("n", "volume destroy notes --now", "leaves the trash", false)
	wantTrash(t, h, "notes")
	try("yes", "volume destroy notes --now", "leaves the trash", true)
	wantTrash(t, h)

	h.Serve("--trash-time=0")
	write(h, "notes", "kept")
	try("n", "volume destroy notes", "is turned off", false)
	wantData(t, h, "notes", "kept")
}

func TestTerminalIsAskedIfTheDiskIsTooFullForTheTrash(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	smallPool(h, "64m")
	write(h, "tiny", "kept")
	on(h, "large", "head -c 58M /dev/zero > file")
	if shown, err := atTerminal(t, h, "n", "volume", "destroy", "tiny"); err != nil || !strings.Contains(shown, "in the trash until") {
		t.Fatalf("%v\n%s", err, shown)
	}
	if shown, err := atTerminal(t, h, "n", "volume", "destroy", "large"); err == nil || !strings.Contains(shown, "too full") {
		t.Fatalf("%v\n%s", err, shown)
	}
	h.OK("volume", "destroy", "large").Want(0, "deleted for good")
	wantTrash(t, h, "tiny")
}
