//go:build system

package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func diskClass(parameters string) string {
	return object("storage.k8s.io/v1", "StorageClass", "grown", "provisioner: disk, parameters: {"+parameters+"}")
}

func capacityAt(h *host, path string) int64 {
	var stat unix.Statfs_t
	h.Must(unix.Statfs(path, &stat))
	return int64(stat.Blocks) * int64(stat.Bsize) //nolint:unconvert // Bsize is narrower on some machines
}

// reserveOf returns the size of the only image, and how much of the pool it takes.
func reserveOf(h *host) (size, taken int64) {
	var stat unix.Stat_t
	h.Must(unix.Stat(images(h)[0], &stat))
	return stat.Size, stat.Blocks * 512
}

// exhaust leaves a filesystem no block, and with inodes no inode either.
func exhaust(h *host, dir string, inodes bool) {
	for i := 0; inodes; i++ {
		inodes = unix.Mknod(fmt.Sprintf("%s/%d", dir, i), unix.S_IFREG, 0) == nil
	}
	file, err := os.OpenFile(dir+"/filler", os.O_WRONLY, 0)
	h.Must(err)
	defer file.Close()
	var at int64
	for step := 64 * mebibyte; step >= 1024; step /= 4 {
		for unix.Fallocate(int(file.Fd()), 0, at, step) == nil {
			at += step
		}
	}
}

func TestFullDiskGrowsAndKeepsItsData(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "resize2fs", "mkfs.xfs")
	type kind struct {
		parameters string
		from, to   int64
	}
	eachWay(t, map[string]kind{
		"xfs":       {"fsType: xfs", 300, 600},
		"ext4":      {"fsType: ext4", 16, 200},
		"thin ext4": {`preallocate: "false"`, 8, 64},
	}, func(t *testing.T, h *host, k kind) {
		manifest := diskClass(k.parameters) + sized("db", "grown", fmt.Sprint(k.from, "Mi")) + user("db", "db")
		h.Apply(manifest)
		path := h.Path("db", "v")
		plant(h, path)
		h.Write(path+"/filler", "")
		exhaust(h, path, k.from < 100)
		before := capacityAt(h, path)

		if result := h.Run("volume", "resize", "db", fmt.Sprint(k.to, "Mi"), "--timeout=0"); result.Code != 0 && k.from < 100 {
			result.Want(1, "while it is mounted", "stop workload db")
			h.OK("get", "claims").Want(0, "next mounted")
			equal(t, "the capacity", capacityAt(h, path), before)
			h.Apply(manifest)
			h.OK("delete", "pod", "db")
			h.Apply(manifest)
		} else {
			result.Want(0)
		}
		if gained, added := capacityAt(h, path)-before, (k.to-k.from)*mebibyte; gained < added*8/10 {
			t.Fatalf("the filesystem has gained %d bytes of %d", gained, added)
		}
		equal(t, "growth", claimNamed(h, "db").Status.Growth, nil)
		h.Write(path+"/more", strings.Repeat("x", 1<<20))
		wantCanary(t, path)
		size, taken := reserveOf(h)
		equal(t, "the image's size", size, k.to*mebibyte)
		equal(t, "whether it is reserved", taken >= size, !strings.Contains(k.parameters, "preallocate"))

		// An idle volume has its new size as soon as it is mounted.
		h.OK("delete", "pod", "db")
		h.OK("volume", "resize", "db", "+200Mi")
		h.Apply(manifest)
		if capacity := capacityAt(h, path); capacity < (k.to+100)*mebibyte {
			t.Fatalf("the filesystem has %d bytes", capacity)
		}
		h.OK("delete", "pod", "db")
		h.OK("volume", "check", "db").Want(0, "sound")
		h.WantNothingLeft()
	})
}

func TestRawDiskGrowsUnderItsUser(t *testing.T) {
	sandbox.NeedRoot(t)
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.Apply(claim("db", "storageClassName: disk, volumeMode: Block, resources: {requests: {storage: 4Mi}}") + user("db", "db"))
		device, err := os.Open(h.Path("db", "v"))
		h.Must(err)
		h.OK("volume", "resize", "db", "+4Mi")
		size, err := device.Seek(0, io.SeekEnd)
		h.Must(err)
		equal(t, "the device's size", size, 8*mebibyte)
		h.Must(device.Close())
		h.OK("delete", "pod", "db")
		h.WantNothingLeft()
	})
}

func TestDiskGrowsAsFarAsItsPoolHasRoomAndNoFurther(t *testing.T) {
	onSmallDisk(t, func(t *testing.T, h *host, _ func(...string)) {
		h.OK("volume", "create", "db", "--class=disk", "--size=32Mi")
		_, before := reserveOf(h)
		refusal := h.Run("volume", "resize", "db", "1Gi", "--timeout=0").Want(1, "cannot grow to 1Gi", "992Mi more does not fit", "at most ")
		size, taken := reserveOf(h)
		equal(t, "the image", [2]int64{size, taken}, [2]int64{32 * mebibyte, before})
		wantSizes(t, h, "db", 32*mebibyte, 32*mebibyte)

		_, most, _ := strings.Cut(refusal.Stderr, "at most ")
		h.OK("volume", "resize", "db", strings.Fields(most)[0])
		h.Apply(user("db", "db"))
		if size, taken := reserveOf(h); taken < size || capacityAt(h, h.Path("db", "v")) <= 32*mebibyte {
			t.Fatalf("the image has %d of its %d bytes, and the filesystem %d", taken, size, capacityAt(h, h.Path("db", "v")))
		}
		h.OK("delete", "pod", "db")
	})
}

func TestRefusedSizeIsTakenBackAndNeverCostsTheTrash(t *testing.T) {
	onSmallDisk(t, func(t *testing.T, h *host, _ func(...string)) {
		h.OK("volume", "create", "big", "--class=disk", "--size=32Mi")
		h.Apply(sized("db", "disk", "8Mi"))
		tryApply(h, sized("db", "disk", "40Mi")).Want(1, "cannot grow to 40Mi")
		wantSizes(t, h, "db", 8*mebibyte, 8*mebibyte)
		h.OK("delete", "claim", "db")
		h.Run("volume", "resize", "db", "40Mi").Want(1, "belay volume create db --size SIZE")
		for range 2 {
			h.Run("volume", "create", "db", "--size=40Mi", "--timeout=0").Want(1, "cannot grow to 40Mi")
			wantSizes(t, h, "db", 8*mebibyte, 8*mebibyte)
		}
		h.OK("volume", "destroy", "big")
		h.OK("volume", "create", "db")
		wantSizes(t, h, "db", 8*mebibyte, 8*mebibyte)
		h.OK("volume", "undelete", "big")
	})
}

func TestRetryOfAWatchedSizeLeavesTheTrash(t *testing.T) {
	sandbox.NeedRoot(t)
	t.Parallel()
	h := harness.New(t)
	h.Must(os.Mkdir(h.Root, 0o700))
	h.Must(unix.Mount("small", h.Root, "tmpfs", 0, "size=64m,mode=700"))
	h.OK("volume", "create", "big", "--class=disk", "--size=32Mi")
	file := h.Write("manifests/db.yaml", sized("db", "disk", "8Mi"))
	await := func(words string) {
		t.Helper()
		sandbox.Eventually(t, func() error {
			if shown := h.OK("get", "claims").Stdout; !regexp.MustCompile(words).MatchString(shown) {
				return errors.New(shown)
			}
			return nil
		})
	}
	serve := h.Serve("--manifests", filepath.Dir(file))
	await("db +bound")
	h.Write(file, sized("db", "disk", "40Mi"))
	await("cannot grow to 40Mi")
	h.OK("volume", "destroy", "big")
	serve.Stop()
	h.OK("volume", "create", "other") // a new process tries again at once
	wantSizes(t, h, "db", 40*mebibyte, 8*mebibyte)
	h.OK("volume", "undelete", "big")
}

func TestGrowthThatFailsAtTheMountIsReportedUntilItWorks(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "resize2fs", "setpriv")
	t.Parallel()
	h := harness.New(t)
	run := []string{"run", "-v", "db:" + h.Dir + "/db", "--class=disk", "--size=16Mi", "--", "true"}
	h.OK(run...)
	h.OK("volume", "resize", "db", "64Mi").Want(0, "claim db grew from 16Mi to 64Mi")
	h.Write("bin/resize2fs", "#!/bin/sh\nexit 1\n")
	withOwnResize2fs(h, run...).Want(0, "has not yet grown to 64Mi")
	h.OK("get", "claims").Want(0, "failed to grow", "resize2fs")
	h.Run("doctor", h.Root).Want(1, "volume-not-grown")
	equal(t, "what run says", h.OK(run...).Stderr, "")
	equal(t, "the reason", claimNamed(h, "db").Status.Reason, "")
}

func TestApplySaysWhenAClaimWillNotGrowByItself(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Apply(object("storage.k8s.io/v1", "StorageClass", "later", "provisioner: disk, volumeBindingMode: WaitForFirstConsumer"))
	create := func(name string, flags ...string) harness.Result {
		return h.OK(append([]string{"volume", "create", name, "--size=1Gi"}, flags...)...)
	}
	create("a", "--class=later", "--grow-at=80%").Want(0, "will not grow by itself", "belay/grow-limit")
	create("b", "--class=later", "--grow-limit=500Mi").Want(0, "500Mi, below its size of 1Gi")
	create("c", "--grow-limit=5Gi").Want(0, "will not grow by itself", "no dir volume does")
	if said := create("a", "--class=later", "--grow-limit=5Gi").Stderr; strings.Contains(said, "will not grow") {
		t.Error(said)
	}
}

// applyWithOwnResize2fs applies a manifest as withOwnResize2fs does.
func applyWithOwnResize2fs(h *host, manifest string, settings ...string) harness.Result {
	return withOwnResize2fs(h, append(settings, "apply", "-f", h.Write("db.yaml", manifest))...)
}

// withOwnResize2fs runs belay with bin/resize2fs in its path, and without the capability
// that would let the kernel do the growing.
func withOwnResize2fs(h *host, args ...string) harness.Result {
	h.Must(os.Chmod(h.Dir+"/bin/resize2fs", 0o755))
	cmd := h.Command(append([]string{"PATH=" + h.Dir + "/bin:" + os.Getenv("PATH")}, args...)...)
	limited := exec.Command("setpriv", append([]string{"--bounding-set=-sys_resource", cmd.Path}, cmd.Args[1:]...)...)
	limited.Env = cmd.Env
	return h.Launch(limited).Wait()
}

// resize2fs is killed before one of its writes, and takes belay with it.
func TestKillOfResize2fsLosesNothing(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "resize2fs", "strace", "setpriv")
	t.Parallel()
	for name, sizes := range map[string][2]string{"adding groups": {"16Mi", "400Mi"}, "moving data": {"16Mi", "20Gi"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			manifest := diskClass(`preallocate: "false"`) + sized("db", "grown", sizes[0]) + user("db", "db")
			h.Apply(manifest)
			path, data := h.Path("db", "v"), strings.Repeat("0123456789abcde\n", 1<<16)
			h.Write(path+"/dir/data", data)
			h.OK("delete", "pod", "db")
			h.OK("volume", "resize", "db", sizes[1])

			program, err := exec.LookPath("resize2fs")
			h.Must(err)
			h.Write("bin/resize2fs", fmt.Sprintf(`#!/bin/sh
strace -o /dev/null -e trace=pwrite64 -e inject=pwrite64:signal=KILL:when=$WRITE %s "$@"
status=$?
[ $status = 137 ] || exit $status
kill -9 "$(cut -d' ' -f4 /proc/$PPID/stat)" $PPID
`, program))
			kills := 0
			for write := 1; ; write += 1 + write/2 {
				if result := applyWithOwnResize2fs(h, manifest, fmt.Sprint("WRITE=", write)); result.Code != harness.Killed {
					result.Want(0)
					break
				}
				kills++
			}
			if kills < 3 || capacityAt(h, path) < 300*mebibyte {
				t.Fatalf("after %d kills the filesystem has %d bytes", kills, capacityAt(h, path))
			}
			h.WantFile(path+"/dir/data", data)
			wantAbsent(t, path+"/lost+found")
			h.OK("delete", "pod", "db")
			h.OK("volume", "check", "db").Want(0, string(api.CheckSound))
			copies, _ := filepath.Glob(images(h)[0] + ".before-*")
			equal(t, "copies", copies, nil)
			h.WantNothingLeft()
		})
	}
}

func TestResize2fsThatRuinsAFilesystemWhileMovingDataLosesNothing(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "setpriv")
	t.Parallel()
	h := harness.New(t)
	manifest := diskClass(`preallocate: "false"`) + sized("db", "grown", "4Mi") + user("db", "db")
	h.Apply(manifest)
	path := h.Path("db", "v")
	plant(h, path)
	h.OK("delete", "pod", "db")
	h.OK("volume", "resize", "db", "8Gi")
	h.Write("bin/resize2fs", "#!/bin/sh\nhead -c 4M /dev/zero >\"$2\"\necho it went wrong\nexit 1\n")
	applyWithOwnResize2fs(h, manifest).Want(0)
	wantCanary(t, path)
	h.OK("get", "claims").Want(0, "has not yet grown to 8Gi", "it went wrong")
	h.OK("delete", "pod", "db")
	h.OK("volume", "check", "db").Want(0, string(api.CheckSound))
}
