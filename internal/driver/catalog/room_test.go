//go:build system

package catalog_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/disk"
	"github.com/belay-storage/belay/test/sandbox"
)

const mebibyte = 1 << 20

var thin = map[string]string{builtin.ParameterPreallocate: "false"}

// newSmallPool is a node whose pool is a filesystem of its own, of 48 MiB.
func newSmallPool(t *testing.T, kind string) *diskNode {
	n := newDiskNode(t)
	pool := n.mkdir(n.root + "/volumes")
	if kind == "tmpfs" {
		must(t, unix.Mount("pool", pool, kind, 0, "size=48m"))
		return n
	}
	file := filepath.Dir(n.root) + "/pool"
	n.run("mkfs.ext4", "-q", file, "48M")
	n.run("mount", "-o", "loop", file, pool)
	return n
}

func (n *diskNode) run(command ...string) string {
	n.Helper()
	sandbox.NeedPrograms(n, command[0])
	output, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	if err != nil {
		n.Fatalf("%v: %v: %s", command, err, output)
	}
	return string(output)
}

// fillPool returns the file that takes up all the room.
func (n *diskNode) fillPool() string {
	path := n.root + "/volumes/filler"
	file, err := os.Create(path)
	must(n, err)
	defer file.Close()
	for _, step := range []int{mebibyte, 1024} {
		for err = nil; err == nil; {
			_, err = file.Write(make([]byte, step))
		}
		wantErrno(n, err, unix.ENOSPC)
		_ = file.Sync()
	}
	return path
}

func (n *diskNode) allocated() int64 {
	var stat unix.Stat_t
	must(n, unix.Stat(n.image, &stat))
	return stat.Blocks * 512
}

func (n *diskNode) wantReserved(size int64) {
	n.Helper()
	if got := n.allocated(); got < size || n.condition().Thin {
		n.Fatalf("%d of %d bytes are allocated: %+v", got, size, n.condition())
	}
}

func (n *diskNode) disk() disk.Driver { return disk.Driver{Root: n.root} }

func (n *diskNode) condition() disk.Condition {
	all, err := n.disk().Conditions()
	must(n, err)
	return all["v"]
}

// wantTrouble wants none if the code is empty.
func (n *diskNode) wantTrouble(code, words string) {
	n.Helper()
	troubles := n.condition().Troubles
	if code == "" && len(troubles) == 0 || len(troubles) > 0 && troubles[0].Code == code && strings.Contains(troubles[0].String(), words) {
		return
	}
	n.Fatalf("want %q with %q, got %v", code, words, troubles)
}

func pattern(size int) string { return strings.Repeat("0123456789abcdef", size/16) }

func TestDiskThatDoesNotFitIsRefusedWithASizeThatDoes(t *testing.T) {
	for _, kind := range []string{"tmpfs", "ext4"} {
		n := newSmallPool(t, kind)
		err := n.create(builtin.Disk, driver.CreateRequest{})
		wantError(t, err, driver.Rejected, "1Gi does not fit in the pool "+filepath.Dir(n.image))
		must(t, unix.Rmdir(filepath.Dir(n.image)))
		fits, err := strconv.ParseInt(regexp.MustCompile(`which has room for (\d+)Mi`).FindStringSubmatch(err.Error())[1], 10, 64)
		must(t, err)
		n.with(driver.CreateRequest{Size: fits * mebibyte}).up()
		n.fillPool()
		rows := pattern(int(fits) * mebibyte / 2)
		n.write(n.r.TargetPath+"/rows", rows)
		n.down()
		n.up()
		if data, err := os.ReadFile(n.r.TargetPath + "/rows"); string(data) != rows {
			t.Fatal("the data differs:", err)
		}
		n.down()
		n.wantTrouble("", "")
	}
}

func TestReserveOutlastsDiscardsAndTheSettingGoesWithItsDevice(t *testing.T) {
	for _, request := range []driver.CreateRequest{{Size: 32 << 20}, {Size: 300 << 20, FSType: "xfs"}, {Size: 32 << 20, Block: true}} {
		n := newDisk(t, request)
		n.wantReserved(request.Size)
		n.up()
		if request.Block {
			n.run("mkfs.ext4", "-qF", n.r.TargetPath)
		} else {
			sandbox.NeedPrograms(t, "fstrim")
			_ = exec.Command("fstrim", n.r.TargetPath).Run() // it may say that it cannot
		}
		n.wantReserved(request.Size)
		device := sandbox.Loops(n.root)[0]
		n.down()
		n.wantMissing("/sys/block/" + filepath.Base(device))
	}
}

func TestSweepRenewsAReserveThatHasAHole(t *testing.T) {
	n := newDisk(t, driver.CreateRequest{Size: 8 << 20, Block: true})
	n.up()
	n.run("fallocate", "--punch-hole", "--length=4MiB", n.image)
	n.disk().Sweep()
	n.wantReserved(8 << 20)
	n.down()
}

func TestDeviceThatSomebodyElseUnmountedIsRemoved(t *testing.T) {
	n := newDisk(t, small)
	must(t, n.stage())
	device := sandbox.Loops(n.root)[0]
	must(t, unix.Unmount(n.r.StagingPath, 0))
	sandbox.Eventually(t, func() error {
		n.disk().Sweep()
		if _, err := os.Lstat(device); err == nil {
			return errors.New(device + " is still there")
		}
		return nil
	})
}

func TestDeviceOfAnotherProgramKeepsItsDiscards(t *testing.T) {
	n := newDisk(t, small)
	device := n.losetup(n.image)
	n.up()
	limit, err := os.ReadFile("/sys/block/" + filepath.Base(device) + "/queue/discard_max_bytes")
	if err != nil || string(limit) == "0\n" {
		t.Fatalf("the limit is %q: %v", limit, err)
	}
	n.down()
}

func TestSparseImageIsReservedWhenThereIsRoomAndShownAsThinUntilThen(t *testing.T) {
	n := newSmallPool(t, "tmpfs").with(driver.CreateRequest{Size: 24 << 20, Parameters: thin})
	must(t, os.Remove(n.image+".note")) // an older belay wrote none
	n.write(n.root+"/volumes/other", pattern(30*mebibyte))
	n.up()
	n.write(n.r.TargetPath+"/rows", "1")
	if !n.condition().Thin || n.allocated() > 12*mebibyte {
		t.Fatalf("%d bytes are allocated: %+v", n.allocated(), n.condition())
	}
	n.down()
	must(t, os.Remove(n.root+"/volumes/other"))
	n.up()
	n.wantReserved(24 << 20)
	n.wantFile(n.r.TargetPath+"/rows", "1")
	n.down()
}

func TestThinVolumeGivesBackWhatIsDeleted(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs"} {
		n := newDisk(t, driver.CreateRequest{Size: 300 << 20, FSType: kind, Parameters: thin})
		n.up()
		before := n.allocated()
		n.write(n.r.TargetPath+"/big", pattern(16*mebibyte))
		n.run("sync", "-f", n.r.TargetPath)
		must(t, os.Remove(n.r.TargetPath+"/big"))
		sandbox.Eventually(t, func() error {
			n.run("sync", "-f", n.r.TargetPath)
			n.disk().Sweep()
			if grown := n.allocated() - before; grown > 4*mebibyte {
				return fmt.Errorf("%s keeps %d bytes", kind, grown)
			}
			return nil
		})
		n.down()
		n.wantTrouble("", "")
	}
}

func TestWriteThatAFullPoolLostIsPutOnRecord(t *testing.T) {
	for _, kind := range []string{"tmpfs", "ext4"} {
		for _, block := range []bool{false, true} {
			n := newSmallPool(t, kind).with(driver.CreateRequest{Size: 128 << 20, Block: block, Parameters: thin})
			n.up()
			filler, path := n.fillPool(), n.r.TargetPath
			if !block {
				path += "/rows"
			}
			n.write(path, pattern(8*mebibyte))
			pool := "the pool " + filepath.Dir(n.image)
			n.wantTrouble("pool-full", pool+" is full")
			n.down()
			n.wantLoops(0)
			n.wantTrouble("writes-lost", pool+" was full")
			if note, err := os.ReadFile(n.image + ".note"); !bytes.Contains(note, []byte(`"lost"`)) {
				t.Fatalf("the note holds %q: %v", note, err)
			}
			if !block {
				wantError(t, n.stage(), driver.Busy, pool+" is full")
			}
			must(t, os.Remove(filler))
			n.up()
			n.down()
			n.wantTrouble("writes-lost", pool+" was full")
			n.check(true)
			n.wantTrouble("", "")
		}
	}
}

func TestLostWriteIsFoundAlsoIfThePoolHasRoomAgain(t *testing.T) {
	n := newSmallPool(t, "tmpfs").with(driver.CreateRequest{Size: 128 << 20, Parameters: thin})
	n.up()
	filler := n.fillPool()
	n.write(n.r.TargetPath+"/rows", pattern(8*mebibyte))
	if exec.Command("sync", "-f", n.r.TargetPath).Run() == nil {
		t.Fatal("the write had room")
	}
	must(t, os.Remove(filler))
	must(t, n.unpublish(n.r))
	n.wantTrouble("writes-lost", filepath.Dir(n.image))
	must(t, n.unstage())
}

func TestNoteOfThisFormatIsReadAndANewerOneRefused(t *testing.T) {
	n := newDisk(t, small)
	n.write(n.image+".note", `{"format":1,"thin":true,"lost":"2026-12-31T04:00:00Z","cause":"full","unchecked":true}`)
	n.wantTrouble("writes-lost", "before 2026-12-31T04:00:00Z may be lost, because the pool")
	n.write(n.image+".note", `{"format":2}`)
	wantError(t, n.stage(), driver.Failed, "newer belay")
	n.wantFile(n.image+".note", `{"format":2}`)
}
