//go:build system

package catalog_test

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/disk"
	"github.com/belay-storage/belay/test/sandbox"
)

func (n *diskNode) check(repair bool) api.Check {
	n.Helper()
	result, err := n.disk().Check(n.Context(), disk.CheckRequest{Handle: "v", Repair: repair})
	must(n, err)
	n.wantLoops(0)
	return result
}

func (n *diskNode) wantCheck(repair bool, want api.CheckState) api.Check {
	n.Helper()
	result := n.check(repair)
	if result.State != want {
		n.Fatalf("want %s, got %+v", want, result)
	}
	return result
}

func (n *diskNode) wantSuperblock(line string) {
	n.Helper()
	if header := n.run("dumpe2fs", "-h", n.image); !regexp.MustCompile(`(?m)^` + line + `$`).MatchString(header) {
		n.Fatalf("no %q in:\n%s", line, header)
	}
}

// withFiles leaves the volume unmounted, with the files rows and dir/file.
func (n *diskNode) withFiles() *diskNode {
	n.up()
	n.write(n.r.TargetPath+"/rows", "1")
	n.write(n.mkdir(n.r.TargetPath+"/dir")+"/file", "2")
	n.down()
	return n
}

func (n *diskNode) debugfs(requests ...string) {
	for _, request := range requests {
		n.run("debugfs", "-w", "-R", request, n.image)
	}
}

const markErrors = "ssv state 3"

func TestNewImageHasLargeBlocksAndStopsAfterAnError(t *testing.T) {
	n := newDisk(t, driver.CreateRequest{Size: 16 << 20})
	n.wantSuperblock(`Block size: +4096`)
	n.up()
	n.write("/sys/fs/ext4/"+filepath.Base(sandbox.Loops(n.root)[0])+"/trigger_fs_error", "test")
	wantErrno(t, os.WriteFile(n.r.TargetPath+"/rows", nil, 0o644), unix.EROFS)
	n.down()
	n.up()
	n.write(n.r.TargetPath+"/rows", "1")
	n.down()
	n.wantSuperblock(`Filesystem state: +clean`)
}

func TestHarmlessErrorsAreRepairedBeforeTheMount(t *testing.T) {
	n := newDisk(t, small).withFiles()
	n.debugfs("sif rows links_count 5", markErrors)
	n.up()
	var stat unix.Stat_t
	must(t, unix.Stat(n.r.TargetPath+"/rows", &stat))
	if stat.Nlink != 1 {
		t.Fatal("the file's count of links is still", stat.Nlink)
	}
	n.wantMissing(n.r.TargetPath + "/lost+found")
	n.down()
	n.wantSuperblock(`Filesystem state: +clean`)
}

func TestOtherErrorsWaitForARepairThatKeepsACopy(t *testing.T) {
	n := newDisk(t, small).withFiles()
	n.wantCheck(false, api.CheckSound)
	n.debugfs("unlink dir", markErrors)
	for range 2 {
		wantError(t, n.stage(), driver.Failed, "belay volume check v --repair")
		n.wantMounts(n.r.StagingPath, 0)
	}
	n.wantTrouble("volume-damaged", "--repair")
	before := n.checksum()
	n.wantCheck(false, api.CheckDamaged)
	if n.checksum() != before {
		t.Fatal("a check changed the image")
	}
	kept, err := os.ReadFile(n.wantCheck(true, api.CheckRepaired).Copy)
	if err != nil || sha256.Sum256(kept) != before {
		t.Fatal("the copy is not the image as it was:", err)
	}
	n.wantTrouble("", "")
	n.up()
	n.wantFile(n.r.TargetPath+"/rows", "1")
	if found, _ := filepath.Glob(n.r.TargetPath + "/lost+found/*/file"); len(found) != 1 {
		t.Fatal("the directory was not found again")
	}
	_, err = n.disk().Check(t.Context(), disk.CheckRequest{Handle: "v", Repair: true})
	wantError(t, err, driver.Busy, "in use")
	n.down()
	must(t, n.destroy(builtin.Disk))
	must(t, unix.Rmdir(filepath.Dir(n.image)))
}

func TestRepairNeedsNoRoomForACopy(t *testing.T) {
	n := newSmallPool(t, "tmpfs").with(small).withFiles()
	n.debugfs("unlink dir")
	n.fillPool()
	if result := n.wantCheck(true, api.CheckRepaired); result.Copy != "" {
		t.Fatal("there is a copy:", result.Copy)
	}
	n.wantCheck(false, api.CheckSound)
}

func TestXFSIsCheckedAndRepaired(t *testing.T) {
	n := newDisk(t, driver.CreateRequest{FSType: "xfs", Size: 300 << 20}).withFiles()
	n.wantCheck(false, api.CheckSound)
	n.run("xfs_db", "-x", "-c", "path /rows", "-c", "write core.nlinkv2 5", n.image)
	n.wantCheck(false, api.CheckDamaged)
	n.wantCheck(true, api.CheckRepaired)
	n.wantCheck(false, api.CheckSound)
	n.up()
	n.wantFile(n.r.TargetPath+"/rows", "1")
	n.down()
}

func TestDisplacedImageIsNamedAndItsDeviceDoesNotLeak(t *testing.T) {
	for name, displace := range map[string]func(*diskNode){
		"removed":  func(n *diskNode) { must(n, os.Remove(n.image)) },
		"replaced": func(n *diskNode) { n.run("cp", n.image, n.root+"/new"); must(n, os.Rename(n.root+"/new", n.image)) },
		"moved":    func(n *diskNode) { must(n, os.Rename(n.image, n.root+"/old")); n.run("cp", n.root+"/old", n.image) },
	} {
		for _, block := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				n := newDisk(t, driver.CreateRequest{Size: 8 << 20, Block: block})
				n.up()
				displace(n)
				wantError(t, n.stage(), driver.Failed, name)
				wantError(t, n.publish(n.r), driver.Failed, name)
				wantError(t, n.destroy(builtin.Disk), driver.Busy, "/dev/loop")
				n.wantTrouble("image-displaced", name)
				n.wantLoops(1)
				n.down()
				n.wantLoops(0)
				n.wantTrouble("writes-lost", "removed, replaced or moved")
			})
		}
	}
}

func TestPersistentVolumesAreNosuidAndNodevUnlessTheClassSaysOtherwise(t *testing.T) {
	n := newDisk(t, small)
	must(t, os.MkdirAll(n.data(builtin.Dir), 0o777))
	for _, n.r.Volume.Driver = range []string{builtin.Disk, builtin.Dir} {
		for option, want := range map[string]string{"": "nosuid,nodev", "suid": "nodev", "suid,dev": ""} {
			n.r.Volume.MountOptions = []string{option}
			n.up()
			// What is mounted stays as it is, as must the mounts of an older belay.
			n.r.Volume.MountOptions = nil
			n.up()
			options := n.mountAt(n.r.TargetPath).Options
			if got := strings.Join(regexp.MustCompile(`nosuid|nodev`).FindAllString(options, -1), ","); got != want {
				t.Errorf("%s with %q is mounted %s", n.r.Volume.Driver, option, options)
			}
			n.down()
		}
	}
}
