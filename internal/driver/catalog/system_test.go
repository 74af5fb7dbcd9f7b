//go:build system

package catalog_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/sandbox"
)

// diskNode is a node with the disk volume "v".
type diskNode struct {
	*node
	r     driver.MountRequest
	image string
}

func newDisk(t *testing.T, request driver.CreateRequest) *diskNode {
	return newDiskNode(t).with(request)
}

func newDiskNode(t *testing.T) *diskNode {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "mkfs.xfs", "losetup")
	n := &diskNode{node: newNode(t)}
	n.image = n.data(builtin.Disk) + ".img"
	return n
}

func (n *diskNode) with(request driver.CreateRequest) *diskNode {
	n.Helper()
	must(n, n.create(builtin.Disk, request))
	n.wantLoops(0)
	n.r = n.request(builtin.Disk)
	n.r.Volume.Block, n.r.StagingPath = request.Block, n.mkdir(n.root+"/staging/v/mount")
	return n
}

var small = driver.CreateRequest{Size: 8 << 20}

func (n *diskNode) stage() error { return n.drivers[builtin.Disk].Stage(n.Context(), n.r) }

func (n *diskNode) unstage() error {
	return n.drivers[builtin.Disk].Unstage(n.Context(), driver.UnmountRequest{Handle: "v", Path: n.r.StagingPath})
}

func (n *diskNode) up()   { n.Helper(); must(n, errors.Join(n.stage(), n.publish(n.r))) }
func (n *diskNode) down() { n.Helper(); must(n, errors.Join(n.unpublish(n.r), n.unstage())) }

func (n *diskNode) wantLoops(want int) {
	n.Helper()
	if got := sandbox.Loops(n.root); len(got) != want {
		n.Fatalf("want %d loop devices, got %v", want, got)
	}
}

func (n *diskNode) checksum() [sha256.Size]byte {
	data, err := os.ReadFile(n.image)
	must(n, err)
	return sha256.Sum256(data)
}

func (n *diskNode) losetup(image string) string {
	output, err := exec.Command("losetup", "--find", "--show", image).Output()
	must(n, err)
	return strings.TrimSpace(string(output))
}

func TestDiskKeepsItsDataAndLeavesNothing(t *testing.T) {
	for _, request := range []driver.CreateRequest{small, {FSType: "xfs", Size: 300 << 20}} {
		n := newDisk(t, request)
		n.r.Volume.MountOptions = []string{"noatime,discard"}
		n.up()
		n.up()
		n.wantLoops(1)
		n.wantMounts(n.r.StagingPath, 1)
		n.wantOptions(n.r.TargetPath, "noatime", "discard")
		n.wantMode(n.r.TargetPath, 0o777)
		n.wantMissing(n.r.TargetPath + "/lost+found")
		n.write(n.r.TargetPath+"/rows", "1")
		big, err := os.Create(n.r.TargetPath + "/big")
		must(t, err)
		wantErrno(t, unix.Fallocate(int(big.Fd()), 0, 0, request.Size), unix.ENOSPC)
		must(t, big.Close())
		wantError(t, n.destroy(builtin.Disk), driver.Busy, "/dev/loop")
		n.down()
		n.down()
		n.wantLoops(0)

		must(t, n.create(builtin.Disk, request))
		n.r.Volume.ReadOnly = true
		n.up()
		n.wantFile(n.r.TargetPath+"/rows", "1")
		n.wantReadOnly(n.r.TargetPath)
		n.down()
		must(t, errors.Join(n.destroy(builtin.Disk), n.destroy(builtin.Disk)))
		must(t, unix.Rmdir(filepath.Dir(n.image)))
		wantError(t, n.stage(), driver.NotFound, "missing")
	}
}

func TestDamagedImageIsRefusedUnchanged(t *testing.T) {
	for offset, damage := range map[int64][]byte{0: make([]byte, 4096), 1024: bytes.Repeat([]byte{0xff}, 40)} {
		n := newDisk(t, small)
		image, err := os.OpenFile(n.image, os.O_WRONLY, 0)
		must(t, err)
		_, err = image.WriteAt(damage, offset)
		must(t, errors.Join(err, image.Close()))
		before := n.checksum()
		must(t, n.create(builtin.Disk, small))
		wantError(t, n.stage(), driver.Failed, "belay volume check v --repair")
		must(t, n.unstage())
		if n.checksum() != before {
			t.Fatal("the image changed")
		}
		n.wantLoops(0)
	}
}

func TestFailedFormatLeavesNoImageAndStaleOnesAreSwept(t *testing.T) {
	n := newDisk(t, small)
	must(t, os.Rename(n.image, filepath.Dir(n.image)+"/.new-stale"))
	must(t, os.WriteFile(n.host+"/mkfs.ext4", []byte("#!/bin/sh\necho no luck; exit 1\n"), 0o755))
	t.Setenv("PATH", n.host)
	wantError(t, n.create(builtin.Disk, small), driver.Failed, "no luck")
	must(t, unix.Rmdir(filepath.Dir(n.image)))

	t.Setenv("PATH", "/nowhere")
	must(t, n.create(builtin.Disk, small))
}

func TestImageThatAppearsDuringAFormatIsNotReplaced(t *testing.T) {
	n := newDisk(t, small)
	must(t, n.destroy(builtin.Disk))
	mkfs, _ := exec.LookPath("mkfs.ext4")
	script := "#!/bin/sh\necho data >" + n.image + "\nexec " + mkfs + ` "$@"`
	must(t, os.WriteFile(n.host+"/mkfs.ext4", []byte(script), 0o755))
	t.Setenv("PATH", n.host)
	wantErrno(t, n.create(builtin.Disk, small), unix.EEXIST)
	n.wantFile(n.image, "data\n")
}

func TestImageAttachedUnderAnotherNameGetsNoSecondDevice(t *testing.T) {
	n := newDisk(t, small)
	must(t, os.Link(n.image, n.root+"/alias"))
	device := n.losetup(n.root + "/alias")
	n.up()
	if source := n.mountAt(n.r.TargetPath).Source; source != device {
		t.Fatalf("mounted %s beside %s", source, device)
	}
	n.down()
	n.wantLoops(0)
}

func TestConcurrentStagesShareOneDevice(t *testing.T) {
	n := newDisk(t, driver.CreateRequest{Block: true, Size: 1 << 20})
	for range 10 {
		var group sync.WaitGroup
		for range 8 {
			group.Go(func() { _ = n.stage() })
		}
		group.Wait()
		must(t, n.stage())
		n.wantLoops(1)
		sandbox.Eventually(t, n.unstage)
	}
}

func TestWrongOrMissingStagingMountIsNeverPublished(t *testing.T) {
	n := newDisk(t, small)
	wantError(t, n.publish(n.r), driver.Failed, "not staged")
	n.tmpfs(n.r.StagingPath)
	wantError(t, n.stage(), driver.Failed, "something other")
	wantError(t, n.publish(n.r), driver.Failed, "something other")
	n.wantMissing(n.r.TargetPath)
}

func TestBadMountOptionIsNamed(t *testing.T) {
	n := newDisk(t, small)
	n.r.Volume.MountOptions = []string{"nonsense"}
	if err := n.stage(); err == nil || !strings.Contains(err.Error(), "option") {
		t.Fatal(err)
	}
	n.wantMounts(n.r.StagingPath, 0)
	sandbox.Eventually(t, n.unstage)
}

func TestUnstageWaitsForEveryKindOfUser(t *testing.T) {
	for name, user := range map[string]func(*diskNode) *exec.Cmd{
		"private namespace": func(*diskNode) *exec.Cmd { return sleeperInPrivateNamespace() },
		"raw reader": func(n *diskNode) *exec.Cmd {
			device, err := os.Open(sandbox.Loops(n.root)[0])
			must(n, err)
			cmd := sleeperIn("/")
			cmd.ExtraFiles = []*os.File{device}
			return cmd
		},
	} {
		for _, block := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				n := newDisk(t, driver.CreateRequest{Size: 8 << 20, Block: block})
				n.up()
				cmd := user(n)
				holder, end := n.hold(cmd)
				for _, file := range cmd.ExtraFiles {
					must(t, file.Close())
				}
				must(t, n.unpublish(n.r))
				wantError(t, n.unstage(), driver.Busy, holder)
				must(t, n.stage())
				n.wantLoops(1)
				end()
				n.up()
				n.down()
				n.wantLoops(0)
			})
		}
	}
}

func TestShutDownFilesystemIsUnmounted(t *testing.T) {
	n := newDisk(t, driver.CreateRequest{FSType: "xfs", Size: 300 << 20})
	n.up()
	dir, err := os.Open(n.r.TargetPath)
	must(t, err)
	const goingDown, withoutFlush = 0x8004587d, 2
	must(t, errors.Join(unix.IoctlSetPointerInt(int(dir.Fd()), goingDown, withoutFlush), dir.Close()))
	_, err = os.Stat(n.r.TargetPath)
	wantErrno(t, err, unix.EIO)
	n.down()
	n.wantLoops(0)
}

func TestRawReadOnlyIsEnforcedOrRefused(t *testing.T) {
	n := newDisk(t, driver.CreateRequest{Block: true, Size: 1 << 20})
	n.up()
	n.up()
	n.write(n.r.TargetPath, "raw bytes")
	reader := n.request(builtin.Disk)
	reader.Volume.Block, reader.ReadOnly = true, true
	wantError(t, n.publish(reader), driver.Rejected, "for all its users or for none")
	n.down()

	n.r.Volume.ReadOnly = true
	n.up()
	if os.WriteFile(n.r.TargetPath, []byte("spoiled"), 0) == nil {
		t.Fatal("the device took a write")
	}
	if data, _ := os.ReadFile(n.r.TargetPath); !bytes.HasPrefix(data, []byte("raw bytes")) {
		t.Fatal("the data is gone")
	}
	n.down()
	n.wantLoops(0)
}

func TestLocalDeviceIsMountedAndNeverFormatted(t *testing.T) {
	n := newDisk(t, small)
	r := n.request(builtin.Local, builtin.AttrPath, n.losetup(n.image))
	must(t, n.publish(r))
	n.write(r.TargetPath+"/rows", "1")
	must(t, n.unpublish(r))
	r.Volume.Block, r.ReadOnly = true, true
	wantError(t, n.publish(r), driver.Failed, "blockdev --setro")
	r.ReadOnly = false
	must(t, n.publish(r))
	if info, err := os.Stat(r.TargetPath); err != nil || info.Mode().Type() != os.ModeDevice {
		t.Fatal("the target is no block device:", err)
	}

	blank := string(make([]byte, 1<<20))
	n.write(n.root+"/blank", blank)
	r = n.request(builtin.Local, builtin.AttrPath, n.losetup(n.root+"/blank"))
	for _, r.Volume.FSType = range []string{"", "ext4"} {
		wantError(t, n.publish(r), driver.Failed, "does not format")
	}
	n.wantFile(n.root+"/blank", blank)
}

func TestDeadAndHungHostMountsAreUnpublished(t *testing.T) {
	sandbox.NeedRoot(t)
	for _, ruin := range []func(*fusetest.FS){(*fusetest.FS).Kill, (*fusetest.FS).Swallow} {
		n := newNode(t)
		server := fusetest.Mount(t, n.mkdir(n.host+"/fuse"))
		requests := []driver.MountRequest{
			n.request(builtin.HostPath, builtin.AttrPath, n.host), n.request(builtin.HostPath, builtin.AttrPath, n.host+"/fuse"),
		}
		for _, r := range requests {
			must(t, n.publish(r))
		}
		ruin(server)
		for _, r := range requests {
			must(t, n.publish(r))
			must(t, n.unpublish(r))
			n.wantMounts(r.TargetPath, 0)
		}
		n.mountAt(n.host + "/fuse")
	}
}

func TestSecretFilesGetTheGroup(t *testing.T) {
	sandbox.NeedRoot(t)
	n := newNode(t)
	r := n.secret("hunter2", "dir/key")
	r.Group = new(int64(2000))
	must(t, n.publish(r))
	for _, path := range []string{"", "/dir", "/dir/key"} {
		var stat syscall.Stat_t
		if must(t, syscall.Stat(r.TargetPath+path, &stat)); stat.Gid != 2000 || stat.Mode&0o040 == 0 {
			t.Errorf("%q has group %d and mode %o", path, stat.Gid, stat.Mode)
		}
	}
}
