//go:build system

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func groupUser(name, claim string, group int) string {
	return pod(name, fmt.Sprintf("securityContext: {fsGroup: %d, fsGroupChangePolicy: Always}, volumes: [{name: v, persistentVolumeClaim: {claimName: %s}}]", group, claim))
}

func staticClaim(name, spec string) string {
	return claim(name, `storageClassName: "", volumeName: `+name+spec)
}

func TestSecondWorkloadChangesNoGroupUnderTheFirst(t *testing.T) {
	sandbox.NeedRoot(t)
	local := func(h *host, name, path string) string {
		h.Must(os.MkdirAll(h.Dir+path, 0o755))
		return pv(name, "local: {path: "+h.Dir+path+"}") + staticClaim(name, "")
	}
	csi := class("") + claim("a", "storageClassName: csi")
	// Each declares the claim a, and names the claim of the second workload.
	for name, declare := range map[string]func(*host) (manifest, second string){
		"local":       func(h *host) (string, string) { return local(h, "a", "/disk"), "a" },
		"local above": func(h *host) (string, string) { return local(h, "a", "/disk/a") + local(h, "b", "/disk"), "b" },
		"dir":         func(*host) (string, string) { return claim("a", ""), "a" },
		"csi": func(h *host) (string, string) {
			h.Driver(testdriver.Config{})
			return settings("fsGroupPolicy: File") + csi, "a"
		},
		"by the driver": func(h *host) (string, string) {
			h.Driver(testdriver.Config{MountGroup: true, NoStage: true})
			return csi, "a"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			h.Serve()
			manifest, second := declare(h)
			h.Apply(manifest + groupUser("first", "a", 100))
			path := h.Path("first", "v")
			file := plant(h, path)
			h.Must(os.Chmod(file, 0o600))
			h.Apply(groupUser("alike", "a", 100))
			info, err := os.Stat(file)
			h.Must(err)
			equal(t, "the mode", info.Mode(), 0o600)
			h.OK("delete", "pod", "alike")

			apply := applying(h, groupUser("second", second, 200), "fsGroup 200", "workload first")
			equal(t, "the group", groupOf(h, path), 100)
			h.OK("delete", "pod", "first")
			apply.Wait().Want(0)
			equal(t, "the group", groupOf(h, h.Path("second", "v")), 200)
		})
	}
}

func TestReadOnlyRawVolumeIsNeverWritable(t *testing.T) {
	sandbox.NeedRoot(t)
	eachWay(t, map[string]testdriver.Config{"node": {ReadOnlyNode: true}, "ignored": {IgnoreReadOnly: true}}, func(t *testing.T, h *host, config testdriver.Config) {
		h.Driver(config)
		h.Apply(class("") + claim("db", "storageClassName: csi, volumeMode: Block, resources: {requests: {storage: 8Mi}}") + user("writer", "db"))
		h.Must(os.WriteFile(h.Path("writer", "v"), []byte(canaryText), 0))
		h.Apply(readOnlyUser("db"))
		path := h.Path("db", "v")
		if os.WriteFile(path, []byte("overwritten"), 0) == nil {
			t.Error("the read-only volume took a write")
		}
		wantFirstBytes(t, h, path, canaryText)
		h.Must(os.WriteFile(h.Path("writer", "v"), []byte("later"), 0))
		wantFirstBytes(t, h, path, "later")

		reader, err := os.Open(path)
		h.Must(err)
		deleting := h.Start("delete", "pod", "db")
		deleting.Await("in use")
		h.Must(reader.Close())
		deleting.Wait().Want(0)
		h.OK("delete", "pod", "writer")
		h.WantNothingLeft()
	})
}

func wantFirstBytes(t *testing.T, h *host, device, want string) {
	t.Helper()
	data, err := os.ReadFile(device)
	h.Must(err)
	equal(t, "first bytes", string(data[:len(want)]), want)
}

func TestRawLocalDeviceThatComesToBeAnotherDiskIsRefused(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "losetup")
	t.Parallel()
	h := harness.New(t)
	disk := func(name string) string {
		image := h.Write(name, name)
		h.Must(os.Truncate(image, 1<<20))
		device, err := exec.Command("losetup", "--find", "--show", image).Output()
		h.Must(err)
		return strings.TrimSpace(string(device))
	}
	link := h.Dir + "/sdb"
	name := func(device string) {
		h.Must(os.Symlink(device, link+".new"))
		h.Must(os.Rename(link+".new", link))
	}
	own, other := disk("own"), disk("other")
	name(own)
	h.Apply(pv("db", "volumeMode: Block, local: {path: "+link+"}") + staticClaim("db", ", volumeMode: Block") + user("db", "db"))
	path := h.Path("db", "v")

	// As after a reboot, the mount is gone and the path names another disk.
	h.Must(unix.Unmount(path, 0))
	name(other)
	serve := h.Serve()
	apply := applying(h, user("db", "db"), "is another disk", "belay volume accept "+link)
	h.Run("path", "db", "v").Want(1)
	name(own)
	apply.Wait().Want(0)
	wantFirstBytes(t, h, path, "own")

	// A bind that is left in place can come to show another disk too.
	serve.Stop()
	h.Must(unix.Unmount(path, 0))
	h.Must(unix.Mount(other, path, "", unix.MS_BIND, ""))
	name(other)
	h.Serve()
	apply = applying(h, user("db", "db"), "is another disk")
	h.OK("volume", "accept", "db").Want(0, "accepted image other")
	apply.Wait().Want(0)
	wantFirstBytes(t, h, path, "other")
}
