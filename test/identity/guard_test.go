package identity

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestVolumeOfAConnectedDriverIsNotForgotten(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	driver := h.Driver(testdriver.Config{})
	h.Apply(class(testdriver.DefaultName, api.Retain) + claim("db") + claim("old"))
	handle := func(claim string) string {
		return harness.Get[api.Volume](h, "volume", volumeOf(h, claim))[0].Spec.CSI.Handle
	}
	db, old, oldVolume := handle("db"), handle("old"), volumeOf(h, "old")
	h.Run("volume", "forget", "db").Want(1, "is connected")
	h.OK("get", "claim", "db").Want(0, "bound")

	h.OK("delete", "claim", "old")
	h.OK("delete", "volume", oldVolume).Want(0, `handle "`+old)
	driver.Kill()
	h.OK("volume", "forget", "db").Want(0, testdriver.DefaultName, `handle "`+db)
}

func TestTeardownThatADriverAlwaysFailsCanBeForced(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		driver := h.Driver(testdriver.Config{AllowViolations: true})
		h.Apply(db(testdriver.DefaultName, api.Retain))
		write(h, "db", "data", "kept")
		h.Run("volume", "release", "db", "--force").Want(1, "nothing to force")
		staging, err := filepath.Glob(filepath.Join(h.Root, "staging", "*", "*", "canary"))
		if err != nil || len(staging) != 1 {
			t.Fatalf("the staged files are %q (%v)", staging, err)
		}
		user, err := os.Open(staging[0])
		h.Must(err)
		defer user.Close()
		driver.Inject(testdriver.Fault{Method: testdriver.Unstage, Code: codes.Internal, Message: "logout failed"})
		waits(h.Start("delete", "workload", "db"), "belay volume release db --force")

		forced := h.Start("volume", "release", "db", "--force")
		forced.Await("in use")
		if calls := driver.Calls(testdriver.Detach); len(calls) > 0 {
			t.Fatalf("a volume in use was detached: %v", calls)
		}
		h.Must(user.Close())
		// This driver also refuses to detach what it believes to be staged.
		forced.Await("belay delete attachment")
		h.OK("delete", "attachment", harness.Get[api.Attachment](h, "attachments")[0].Name)
		forced.Wait().Want(0)
		if left := h.Mounts(); len(left) > 0 {
			t.Fatalf("still mounted: %v", left)
		}
		h.OK("get", "claim", "db").Want(0, "bound")
		h.WantFile(filepath.Join(driver.VolumeDir(driver.Volumes()[0].Handle), "canary"), "kept")
	})
}

func TestAnotherNamespaceCannotBindOrDeleteAVolume(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Driver(testdriver.Config{})
	h.Apply(class(testdriver.DefaultName, api.Retain)+claim("db"), "-n", "prod")
	volume := harness.Get[api.Claim](h, "-n", "prod", "claim", "db")[0].Status.Volume
	h.Run("-n", "staging", "delete", "volume", volume, "--wait=false").Want(1, "-n prod")
	h.OK("-n", "prod", "delete", "claim", "db")
	h.Run("delete", "volume", volume).Want(1, "-n prod")
	byName := "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db}, spec: {volumeName: " + volume + "}}"
	waits(h.Feed(byName, "-n", "staging", "apply", "-f", "-"), "a claim in namespace prod")
	h.OK("-n", "prod", "delete", "volume", volume)
}

func localVolume(name, path, options string) string {
	return fmt.Sprintf(`---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {accessModes: [ReadWriteOnce], mountOptions: [%s], local: {path: %s}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[1]s}, spec: {volumeName: %[1]s, accessModes: [ReadWriteOncePod]}}
`, name, options, path) + pod(name, data(name))
}

func TestTwoPathsToOneDirectoryAreOneReadWriteOncePodVolume(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Serve()
	dir, link := filepath.Dir(h.Write("srv/canary", "kept")), filepath.Join(h.Dir, "link")
	h.Must(os.Symlink(dir, link))
	waits(h.Feed(localVolume("a", dir, "")+localVolume("b", link, ""), "apply", "-f", "-"), "has the same directory")
	first, second := "a", "b"
	if h.Workload(first).Status.State != api.StateReady {
		first, second = second, first
	}
	h.Run("path", second, "data").Want(1)
	h.OK("delete", "workload", first)
	sandbox.Eventually(t, func() error {
		if now := h.Workload(second).Status; now.State != api.StateReady {
			return errors.New(now.Reason)
		}
		return nil
	})
	wantData(h, second, "data", "kept")
}

func TestLocalVolumeIsNosuidAndNodevUnlessItsOptionsSayOtherwise(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Must(os.Mkdir(h.Dir+"/srv", 0o755))
	h.Must(unix.Mount("srv", h.Dir+"/srv", "tmpfs", 0, ""))
	for name, want := range map[string]int64{"suid": unix.ST_NODEV, "noatime": unix.ST_NOSUID | unix.ST_NODEV} {
		h.Apply(localVolume(name, filepath.Dir(h.Write("srv/"+name+"/canary", "")), name))
		var stat unix.Statfs_t
		h.Must(unix.Statfs(h.Path(name, "data"), &stat))
		if got := stat.Flags & (unix.ST_NOSUID | unix.ST_NODEV); got != want {
			t.Errorf("with the option %s the flags are %#x, want %#x", name, got, want)
		}
	}
}

func TestRunDoesNotAdviseTakingBackADestroy(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	driver := h.Driver(testdriver.Config{})
	h.Apply(class(testdriver.DefaultName, api.Retain) + claim("db"))
	driver.Inject(testdriver.Fault{Method: testdriver.Delete, Code: codes.Internal})
	h.OK("volume", "destroy", "db", "--wait=false")
	h.Run("run", "-v", "db:"+h.Dir+"/db", "--", "true").Want(1, "cannot be taken back")
}

func TestClassThatHidesTheNamesItsTemplatesNeedIsRefused(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	for template, status := range map[string]int{"${pvc.metadata.name}": 1, "x/{{ .PVName }}": 1, "${pv.metadata.name}": 1, "pvc-${date}": 0} {
		h.Feed(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: a, annotations: {belay/send-names: "false"}},
 provisioner: nfs.example.com, parameters: {subDir: "`+template+`"}}`, "apply", "--dry-run", "-f", "-").Wait().Want(status)
	}
}

func TestSocketWithAnotherSuffixIsListedWithTheReason(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.OK("volume", "create", "db")
	h.Driver(testdriver.Config{Socket: filepath.Join(h.Root, "drivers", "csi.socket")})
	h.OK("get", "drivers").Want(0, "csi.socket", "end in .sock")
}

func TestCopiedRootKeepsNoKeyOfTheOriginal(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.OK("volume", "create", "db")
	key, err := os.Open(h.Write(filepath.Join(h.Root, "node.key"), "hunter2"))
	h.Must(err)
	defer key.Close()
	original := h.Write(filepath.Join(h.Root, "original"), "shared")
	h.Must(os.Link(original, filepath.Join(h.Root, "node.key.linked")))

	h.OK("node", "copied", "--force")
	wantNowhere(t, h, "hunter2")
	h.WantFile(original, "shared")
	if blocks, err := io.ReadAll(key); err != nil || string(blocks) == "hunter2" {
		t.Errorf("the key's blocks hold %q (%v)", blocks, err)
	}
}

// wantNowhere fails if any file of the root holds the text.
func wantNowhere(t *testing.T, h *harness.Host, text string) {
	t.Helper()
	h.Must(filepath.WalkDir(h.Root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		if bytes.Contains(content, []byte(text)) {
			t.Errorf("%s holds %s", path, text)
		}
		return err
	}))
}

func TestPasswordsAreNeitherQuotedByALaterCallNorLeftInTheRoot(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		driver := h.Driver(testdriver.Config{})
		manifest := `{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {key: hunter2-stage}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: test}, provisioner: ` + testdriver.DefaultName + `,
 mountOptions: [password=hunter2-option], parameters: {dsn: host=h password=hunter2-dsn,
 csi.storage.k8s.io/node-stage-secret-name: login, csi.storage.k8s.io/node-stage-secret-namespace: default}}
` + claim("db") + pod("db", data("db"))
		h.Apply(manifest)
		h.OK("get", "classes", "-o", "yaml").Want(0, "host=h password=***")
		driver.Inject(testdriver.Fault{Method: testdriver.Unstage, Code: codes.Internal, Message: "logout of hunter2-stage failed"})
		waits(h.Start("delete", "workload", "db"), "logout of [secret] failed")
		driver.Clear()
		h.Delete(manifest)
		wantNowhere(t, h, "hunter2")
	})
}
