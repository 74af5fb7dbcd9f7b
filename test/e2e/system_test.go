//go:build system

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestDiskIsLimitedAndKeepsItsData(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "mkfs.xfs")
	type disk struct {
		filesystem, class string
		size              int64
	}
	eachWay(t, map[string]disk{"ext4": {"ext4", "disk", 32 << 20}, "xfs": {"xfs", "xfs", 320 << 20}}, func(t *testing.T, h *host, d disk) {
		manifest := object("storage.k8s.io/v1", "StorageClass", "xfs", "provisioner: disk, parameters: {csi.storage.k8s.io/fstype: xfs}") +
			claim("db", fmt.Sprintf("storageClassName: %s, resources: {requests: {storage: %d}}", d.class, d.size)) + user("db", "db")
		h.Apply(manifest + user("backup", "db"))
		path := h.Path("db", "v")
		equal(t, "filesystem", mountAt(t, path).Type, d.filesystem)
		equal(t, "loop devices", len(sandbox.Loops(h.Root)), 1)
		plant(h, path)
		big, err := os.Create(path + "/big")
		h.Must(err)
		h.Must(unix.Fallocate(int(big.Fd()), 0, 0, d.size/2))
		equal(t, "growing past the size", unix.Fallocate(int(big.Fd()), 0, 0, d.size), error(unix.ENOSPC))
		h.Must(big.Close())
		h.Delete(manifest + user("backup", "db"))
		h.WantNothingLeft()

		h.Apply(manifest)
		wantCanary(t, h.Path("db", "v"))
		h.OK("delete", "pod", "db")
		h.OK("volume", "destroy", "db", "--now")
		h.WantNothingLeft()
		equal(t, "images", images(h), nil)
	})
}

func images(h *host) []string {
	found, _ := filepath.Glob(h.Root + "/volumes/disk/*")
	return found
}

func TestDamagedDiskIsNotFormatted(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.OK("volume", "create", "db", "--class=disk", "--size=16Mi")
		image := images(h)[0]
		damaged := strings.Repeat("\x00", 8<<20) + canaryText
		h.Write(image, damaged)
		apply := applying(h, user("db", "db"), "stage: ")
		h.Run("path", "db", "v").Want(1)
		h.OK("delete", "pod", "db")
		apply.Wait().Want(1)
		h.WantNothingLeft()
		if data, err := os.ReadFile(image); string(data) != damaged {
			t.Fatal("the image was changed:", err)
		}
	})
}

func TestOpenFileKeepsAVolumeAttached(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		h.Apply(class("parameters: {filesystem: ext4}") + app("db"))
		path := h.Path("db", "v")
		file, err := os.Open(plant(h, path))
		h.Must(err)
		defer file.Close()
		// The mount table no longer shows this user.
		h.Must(unix.Unmount(path, unix.MNT_DETACH))
		deleting := h.Start("delete", "pod", "db")
		deleting.Await("/dev/loop")
		equal(t, "detaches", len(d.Calls(testdriver.Detach)), 0)
		h.Must(file.Close())
		deleting.Wait().Want(0)
		h.WantNothingLeft()
		h.Apply(app("db"))
		wantCanary(t, h.Path("db", "v"))
		h.Delete(app("db"))
	})
}

func TestRawBlockVolumeKeepsItsBytes(t *testing.T) {
	sandbox.NeedRoot(t)
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		h.Apply(class("") + claim("db", "storageClassName: csi, volumeMode: Block, resources: {requests: {storage: 8Mi}}") + user("db", "db"))
		path := h.Path("db", "v")
		info, err := os.Stat(path)
		h.Must(err)
		equal(t, "file type", info.Mode().Type(), os.ModeDevice)
		h.Must(os.WriteFile(path, []byte(canaryText), 0))
		for _, call := range d.Calls() {
			equal(t, "raw block in "+string(call.Method), call.Block, true)
		}
		h.OK("delete", "pod", "db")
		h.WantNothingLeft()

		h.Apply(user("db", "db"))
		data, err := os.ReadFile(h.Path("db", "v"))
		h.Must(err)
		equal(t, "first bytes", string(data[:len(canaryText)]), canaryText)
		h.OK("delete", "pod", "db")
		h.WantNothingLeft()
	})
}

const fsGroup = 4242

func groupPod(policy string) string {
	return pod("web", fmt.Sprintf(`securityContext: {fsGroup: %d, fsGroupChangePolicy: %s},
  volumes: [{name: v, persistentVolumeClaim: {claimName: web}}, {name: scratch, emptyDir: {}}, {name: key, secret: {secretName: key}}]`, fsGroup, policy))
}

func groupOf(h *host, path string) uint32 {
	var stat unix.Stat_t
	h.Must(unix.Stat(path, &stat))
	return stat.Gid
}

func TestFSGroupIsSkippedWhenAlreadyRight(t *testing.T) {
	sandbox.NeedRoot(t)
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.Apply(secret("key", "a: b") + claim("web", "") + user("web", "web"))
		plant(h, h.Path("web", "v")+"/deep")
		outside := plant(h, h.Dir)
		h.Must(os.Symlink(outside, h.Path("web", "v")+"/link"))
		again := func(policy string) (canary string) {
			h.OK("delete", "pod", "web")
			h.Apply(groupPod(policy))
			return h.Path("web", "v") + "/deep/canary"
		}
		canary := again("OnRootMismatch")
		for _, path := range []string{canary, h.Path("web", "scratch"), h.Path("web", "key") + "/a"} {
			equal(t, "group of "+path, groupOf(h, path), fsGroup)
		}
		equal(t, "group of a link's target", groupOf(h, outside), 0)
		h.Apply(secret("key", "a: c"))
		equal(t, "group of an updated secret", groupOf(h, h.Path("web", "key")+"/a"), fsGroup)

		h.Must(os.Chown(canary, -1, 7))
		equal(t, "group beneath a root that is right", groupOf(h, again("OnRootMismatch")), 7)
		equal(t, "group under the policy Always", groupOf(h, again("Always")), fsGroup)
	})
}

func TestRestartLeavesAWorkloadsOwnModesAlone(t *testing.T) {
	sandbox.NeedRoot(t)
	t.Parallel()
	h := harness.New(t)
	h.Apply(secret("key", "a: b") + claim("web", "") + groupPod("Always"))
	data := h.Path("web", "v")
	h.Must(os.Chmod(data, 0o700))
	h.Serve()
	h.Apply(secret("key", "a: b") + claim("web", "") + groupPod("Always"))
	info, err := os.Stat(data)
	h.Must(err)
	equal(t, "the mode", info.Mode(), os.ModeDir|0o700)
}

func TestDriverSettingsDecideOnFSGroup(t *testing.T) {
	sandbox.NeedRoot(t)
	eachWay(t, map[string]string{"File": "File", "None": "None"}, func(t *testing.T, h *host, policy string) {
		h.Driver(testdriver.Config{})
		h.Apply(settings("fsGroupPolicy: "+policy) + class("") + secret("key", "a: b") + claim("web", "storageClassName: csi") + groupPod("Always"))
		equal(t, "the group was given", groupOf(h, h.Path("web", "v")) == fsGroup, policy == "File")
	})
}

func TestAnotherUserIsToldToUseRoot(t *testing.T) {
	sandbox.NeedRoot(t)
	harness.BothWays(t, func(_ *testing.T, h *host) {
		h.Must(os.Chmod(h.Dir, 0o755))
		h.Apply(secret("key", "a: b"))
		for _, args := range [][]string{{"get", "secrets"}, {"delete", "secret", "key"}} {
			cmd := h.Command(args...)
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
			h.Launch(cmd).Wait().Want(1, "sudo")
		}
		h.OK("get", "secret", "key")
	})
}

func TestPostgresExample(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "runuser", "psql")
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) != 1 {
		sandbox.Skip(t, "needs one version of Debian's postgresql")
	}
	h := harness.New(t)
	h.Must(os.Chmod(h.Dir, 0o755))
	// The server's socket must not land among the machine's own.
	h.Must(unix.Mount("tmpfs", "/var/run", "tmpfs", 0, ""))
	defer unix.Unmount("/var/run", unix.MNT_DETACH) //nolint:errcheck // it goes with the sandbox anyway
	h.Must(os.Mkdir("/var/run/postgresql", 0o700))
	h.Must(os.Chmod("/var/run/postgresql", 0o777))

	commands := example(t, h, systemExample)
	last := len(commands) - 1
	for _, command := range commands[:last] {
		shell(h, command).Wait().Want(0)
	}
	for _, query := range []string{"create table t as select 42; table t", "table t"} {
		server := shell(h, commands[last])
		server.Await("ready to accept connections")
		shell(h, "runuser -u postgres -- psql -Atc '"+query+"'").Wait().Want(0, "42")
		pidFile, err := os.ReadFile(h.Path("postgres", "data") + "/data/postmaster.pid")
		var pid int
		_, unreadable := fmt.Sscan(string(pidFile), &pid)
		h.Must(errors.Join(err, unreadable))
		h.Must(unix.Kill(pid, unix.SIGINT))
		server.Wait().Want(0)
		h.OK("delete", "-f", "examples/"+systemExample)
		h.WantNothingLeft()
		shell(h, commands[0]).Wait().Want(0)
	}
	h.OK("delete", "-f", "examples/"+systemExample)
}
