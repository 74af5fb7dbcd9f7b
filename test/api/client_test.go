package api

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/test/harness"
)

func serve(t *testing.T) (*harness.Host, *client.Client, *harness.Process) {
	t.Parallel()
	h := harness.New(t)
	c := client.New(h.Root)
	t.Cleanup(c.Close)
	return h, c, h.Serve()
}

func wantRefusal(t *testing.T, err error, code api.Code, words string) {
	t.Helper()
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != code || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %#v, want %s with %q", err, code, words)
	}
}

func podWith(source string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  volumes:\n  - name: data\n    " + source + "\n"
}

func TestManifestDoesWhatItDoesOnTheCommandLine(t *testing.T) {
	h, c, _ := serve(t)
	ctx := t.Context()
	text := podWith("emptyDir: {}") + "---\napiVersion: v1\nkind: Service\nmetadata: {name: web}\n"
	m := client.Manifest{Text: []byte(text), File: h.Write("web.yaml", text), Namespace: "shop"}
	_, err := c.ApplyManifest(ctx, m, client.ApplyOptions{DryRun: true})
	h.Must(err)
	changes, err := c.ApplyManifest(ctx, m, client.ApplyOptions{})
	web := api.Ref{Kind: api.KindWorkload, Namespace: "shop", Name: "web"}
	if err != nil || len(changes.Items) != 1 || changes.Items[0] != (api.Change{Ref: web, Action: api.Created}) || len(changes.Warnings) != 1 {
		t.Fatal(changes, err)
	}
	h.Must(c.WaitReady(ctx, api.RefsOf(changes.Items), nil))
	volume, err := c.Path(ctx, web, "data")
	h.Must(err)
	h.OK("apply", "-f", m.File, "-n", "shop").Want(0, "unchanged", volume.Path, changes.Warnings[0])
	if list, err := c.Workloads().List(ctx, client.Query{Name: "web"}); err != nil || len(list.Items[0].Status.Events) == 0 {
		t.Errorf("no events in %+v, %v", list, err)
	}

	// The store refuses the first, and the translation the second.
	for _, source := range []string{"emptyDir: {medium: Memory}", "emptyDir: {sizeLimit: lots}"} {
		bad := client.Manifest{Text: []byte(podWith(source)), File: h.Write("bad.yaml", podWith(source)), Namespace: "shop"}
		_, err = c.ApplyManifest(ctx, bad, client.ApplyOptions{})
		wantRefusal(t, err, api.CodeInvalid, bad.File+":")
		h.Run("apply", "-f", bad.File, "-n", "shop").Want(1, "belay: "+err.Error()+"\n")
	}

	changes, err = c.DeleteManifest(ctx, m)
	h.Must(errors.Join(err, c.WaitGone(ctx, api.RefsOf(changes.Items), nil)))
	if left := h.Mounts(); len(left) > 0 {
		t.Errorf("still mounted: %v", left)
	}
	h.WantNothingLeft()
}

func TestCreateVolumeRefusesAMissingClass(t *testing.T) {
	h, c, _ := serve(t)
	_, err := c.CreateVolume(t.Context(), "", "db", api.ClaimSpec{Class: new("dsik")})
	wantRefusal(t, err, api.CodeNotFound, `"dsik"; the classes are dir, disk`)
	refs, err := c.CreateVolume(t.Context(), "", "db", api.ClaimSpec{Class: new(api.ClassDir)})
	h.Must(errors.Join(err, c.WaitReady(t.Context(), refs, nil)))
	if claim := harness.Get[api.Claim](h, "claim", "db")[0]; claim.Status.State != api.StateBound {
		t.Errorf("got %+v", claim)
	}
}

func TestAcceptVolumeEndsTheWaitForTheOldDisk(t *testing.T) {
	h, c, _ := serve(t)
	disk := filepath.Dir(h.Write("disk/new", "data"))
	pod := podWith("hostPath: {path: " + disk + "}")
	h.Must(unix.Mount("old", disk, "tmpfs", 0, ""))
	h.Apply(pod)
	h.Delete(pod)
	h.Must(unix.Unmount(disk, 0))
	apply := h.Feed(pod, "apply", "-f", "-")
	apply.Await("another filesystem")
	done, err := c.AcceptVolume(t.Context(), "", disk)
	if err != nil || len(done) != 1 || !done[0].Changed || done[0].Was != "tmpfs, mounted at "+disk {
		t.Fatal(done, err)
	}
	apply.Wait().Want(0)
	h.WantFile(h.Path("web", "data")+"/new", "data")
}

func TestAcceptMakesNoRoot(t *testing.T) {
	h := harness.New(t)
	h.Run("volume", "accept", h.Dir).Want(1, "published nothing")
	if _, err := os.Stat(h.Root); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the root: %v", err)
	}
}

func TestWatchEndsWithItsContextOrWithBelay(t *testing.T) {
	h, c, server := serve(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := c.Claims().Watch(ctx, client.Query{}, func(list api.List[api.Claim]) {
		if len(list.Items) == 0 {
			h.OK("volume", "create", "db")
		} else if list.Items[0].Status.State == api.StateBound {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("with its context: %v", err)
	}
	if err := c.Claims().Watch(t.Context(), client.Query{}, func(api.List[api.Claim]) { server.Stop() }); !errors.Is(err, client.ErrUnreachable) {
		t.Errorf("with belay: %v", err)
	}
}

func TestClientImportsNoModuleButSys(t *testing.T) {
	cmd := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", "../../client")
	out, err := cmd.CombinedOutput()
	if got := strings.TrimSpace(string(out)); err != nil || got != "golang.org/x/sys" {
		t.Errorf("got %s, %v", got, err)
	}
}
