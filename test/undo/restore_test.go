package undo

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestNewNameOutlivesARestoredStore(t *testing.T) {
	eachDriver(t, func(t *testing.T, h *harness.Host, _ string) {
		write(h, "fresh", "new rows")
		write(h, "notes", "text")
		restore := backUp(h)
		h.OK("volume", "rename", "db", "db-old")
		if said := h.OK("volume", "rename", "fresh", "db").Stderr; strings.Contains(said, "has yet to") {
			t.Fatal(said)
		}
		h.OK("volume", "destroy", "notes")
		h.OK("volume", "undelete", "notes", "--as", "memos")
		for range 2 {
			restore()
			wantData(t, h, "db", "new rows")
			wantData(t, h, "db-old", "rows")
			wantData(t, h, "memos", "text")
		}
		if all := harness.Get[api.Claim](h, "claims"); len(all) != 3 {
			t.Fatalf("the old names have not gone: %+v", all)
		}
	})
}

func TestWorkloadOfARestoredStoreIsNotGivenARenamedVolume(t *testing.T) {
	t.Parallel()
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: app}, spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: db}}]}}"
	h := harness.New(t)
	write(h, "db", "rows")
	write(h, "fresh", "new rows")
	h.Apply(pod)
	canary := h.Path("app", "v") + "/canary"
	restore := backUp(h)
	h.Delete(pod)
	h.OK("volume", "rename", "db", "db-old")
	h.OK("volume", "rename", "fresh", "db")
	restore()
	h.Serve()
	sandbox.Eventually(t, func() error {
		if shown := h.OK("get", "workloads", "-o", "json").Stdout; !strings.Contains(shown, "went to claim db-old") {
			return fmt.Errorf("the workload is not told: %s", shown)
		}
		return nil
	})
	if _, err := os.Stat(canary); err == nil {
		t.Fatal("the workload has the old data")
	}
	h.Delete(pod)
	h.OK("delete", "claim", "db")
	wantData(t, h, "db", "new rows")
	wantData(t, h, "db-old", "rows")
}

func TestRestoredStorePointsToTheTrash(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	write(h, "db", "rows")
	restore := backUp(h)
	h.OK("volume", "destroy", "db")
	name := trash(h)[0].Name
	restore()
	h.OK("get", "claims").Want(0, "belay volume undelete "+name)
	running := h.Start("run", "-v", "db:"+h.Dir+"/mnt", "--", "true")
	running.Await("belay volume undelete " + name)
	running.Kill()
	h.OK("volume", "undelete", name)
	wantData(t, h, "db", "rows")
}

func TestVolumesOfAPoolThatIsGoneCanBeForgotten(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	disk := h.Dir + "/disk"
	h.Must(os.Mkdir(disk, 0o700))
	h.Must(unix.Mount("tmpfs", disk, "tmpfs", 0, ""))
	h.Must(os.Mkdir(disk+"/pool", 0o700))
	h.Apply(strings.Replace(class(api.ClassDir, api.Retain), "provisioner:", "parameters: {path: "+disk+"/pool}, provisioner:", 1) + claim(protect))
	h.OK("volume", "create", "logs", "--class", "test")
	h.Must(unix.Unmount(disk, 0))
	h.OK("volume", "rename", "logs", "old").Want(0, "has yet to put the new name in its record")
	h.Run("volume", "forget", "old").Want(1, "volume accept")

	h.OK("volume", "accept", disk+"/pool")
	h.Run("volume", "destroy", "old").Want(1, "volume forget")
	h.OK("volume", "forget", "old")
	h.Run("volume", "forget", "db").Want(1, "is protected")
	h.OK("volume", "unprotect", "db")
	h.OK("volume", "forget", "db")
	h.OK("get", "volumes").Want(0, "no volumes")
	h.OK("get", "claims").Want(0, "no claims")
}

func TestOwnerWaitsInTheTrashForTheFirstMount(t *testing.T) {
	sandbox.NeedRoot(t)
	t.Parallel()
	h := harness.New(t)
	h.OK("volume", "create", "db", "--owner", "999:998")
	h.OK("volume", "destroy", "db")
	h.OK("volume", "undelete", "db")
	on(h, "db", "stat -c %u:%g .").Want(0, "999:998")
	h.OK("volume", "create", "db", "--owner", "500").Want(0, "--owner changes nothing")
	on(h, "db", "stat -c %u:%g .").Want(0, "999:998")
}

func TestWatchedFileKeepsItsProtection(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Apply(class(api.ClassDir, api.Delete) + claim(protect))
	h.Write("manifests/db.yaml", claim(protect))
	h.Serve("--manifests", "manifests")
	sandbox.Eventually(t, func() error {
		if c := harness.Get[api.Claim](h, "claims")[0]; c.Manifest == "" {
			return fmt.Errorf("the file has not been read: %+v", c)
		}
		return nil
	})
	h.Run("volume", "unprotect", "db").Want(1, "db.yaml", "belay/protect")
	h.OK("get", "claims", "-o", "wide").Want(0, "PROTECTED", " yes")
	h.OK("describe", "claim", "db").Want(0, "Protected")
	h.Write("manifests/db.yaml", claim(""))
	sandbox.Eventually(t, func() error { return h.Command("volume", "unprotect", "db").Run() })
}
