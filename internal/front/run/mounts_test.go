package run_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

func scratch(name string) string {
	return pod(name, "volumes: [{name: v, emptyDir: {medium: Memory}}]")
}

func TestOtherVolumesAreDroppedFromEveryViewAndStayOnTheHost(t *testing.T) {
	for name, shared := range map[string]bool{"root on its own mount": false, "root on a wider shared mount": true} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			if shared {
				h.share()
			}
			h.apply(scratch("before"))
			must(t, unix.Mount(h.root, h.mkdir("twin"), "", unix.MS_BIND|unix.MS_REC, ""))
			before := h.points(mounts.Read())

			r := h.start(sh("-v db:data", `echo pid=$$; read path; [ ! -e "$path" ]`)...)
			pid := r.pid()
			if inside := h.points(mounts.ReadPID(pid)); slices.ContainsFunc(inside, func(path string) bool { return slices.Contains(before, path) }) {
				t.Errorf("the command has %q", inside)
			}
			now := h.points(mounts.Read())
			if len(before) < 2 || slices.ContainsFunc(before, func(path string) bool { return !slices.Contains(now, path) }) {
				t.Errorf("the host had %q, and has %q", before, now)
			}

			// On a wider mount, later ones arrive out of reach and delay no release.
			h.apply(scratch("after"))
			if inside := h.points(mounts.ReadPID(pid)); len(inside) > 0 && !shared {
				t.Errorf("the command was sent %q", inside)
			}
			h.belay("delete", "pod", "before")
			second := h.start(sh("-v other:data", "echo up; read x")...)
			second.await("up")
			second.stdin.Close()
			second.exits(1)
			_, err := r.stdin.Write([]byte(h.belay("path", "after", "v")))
			must(t, err)
			r.exits(0)
			h.belay("delete", "pod", "after")
			must(t, h.released())
		})
	}
}

func TestHostPathThatHoldsAViewOfTheRootBringsNoOtherVolume(t *testing.T) {
	h := newHost(t)
	h.share()
	h.mkdir("var")
	h.apply(scratch("other"))
	h.apply(pod("agent", "volumes: [{name: v, hostPath: {path: $DIR/var}}], containers: [{name: c, volumeMounts: [{name: v, mountPath: $DIR/view, mountPropagation: HostToContainer}]}]"))
	must(t, unix.Mount(h.root, h.mkdir("var/root"), "", unix.MS_BIND|unix.MS_REC, ""))
	r := h.start(sh("--pod agent", "[ -d view/root/volumes ]; echo pid=$$; read x || true")...)
	if inside := h.points(mounts.ReadPID(r.pid())); len(inside) > 0 {
		t.Errorf("the command has %q", inside)
	}
	h.belay("path", "other", "v")
	r.stdin.Close()
	r.exits(0)
}

func TestHostsMountsArriveAndTheCommandsDoNotLeave(t *testing.T) {
	h := newHost(t)
	h.share()
	r := h.start(sh("-v db:data -v logs:data/logs", "echo up; read x; cat later/file")...)
	r.await("up")
	table, err := mounts.Read()
	must(t, err)
	if slices.ContainsFunc(table.Under(h.dir), func(m mounts.Mount) bool {
		return strings.HasSuffix(m.Path, "/data") || strings.HasSuffix(m.Path, "/logs") || m.Source == "belay-run"
	}) {
		t.Errorf("the host has %v", table.Under(h.dir))
	}
	h.tmpfs("later")
	must(t, os.WriteFile(h.path("later/file"), []byte("canary\n"), 0o644))
	_, err = r.stdin.Write([]byte("\n"))
	must(t, err)
	r.await("canary")
	r.exits(0)
}

func TestReadOnlyAndWritableViewsOfOneClaim(t *testing.T) {
	newHost(t).expect("-v db:ro:ro -v db:rw", "echo canary > rw/file; if touch ro/new; then exit 1; fi; cat ro/file; ls rw", "canary\nfile\n")
}

func TestWorkingDirectoryIsInTheVolumeThatCoversIt(t *testing.T) {
	h := newHost(t)
	cmd := h.command(sh("-v db:.", "echo canary > file")...)
	cmd.Dir = h.mkdir("data")
	h.finish(cmd, 0)
	h.expect("-v db:elsewhere", "cat elsewhere/file; ls data", "canary\n")
}

func TestLinkInAVolumeDoesNotLeadAMountOutOfIt(t *testing.T) {
	h := newHost(t)
	h.expect("-v db:data", "ln -s "+h.mkdir("outside")+" data/link", "")
	h.refuses("-v db:data -v logs:data/link/logs", "data/link/logs")
	h.refuses("-v db:data -v logs:data/link", "data/link")
	if entries, err := os.ReadDir(h.path("outside")); err != nil || len(entries) > 0 {
		t.Fatalf("outside has %v, %v", entries, err)
	}
	must(t, h.released())
}

const webPod = `{apiVersion: v1, kind: ConfigMap, metadata: {name: conf}, data: {key: "setting\n"}}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  volumes:
  - {name: work, emptyDir: {}}
  - {name: conf, configMap: {name: conf}}
  - {name: host, hostPath: {path: $DIR/tree}}
  containers:
  - name: app
    volumeMounts:
    - {name: conf, mountPath: $DIR/work/etc/app.conf, subPath: key}
    - {name: work, mountPath: $DIR/work}
    - {name: host, mountPath: $DIR/host, readOnly: true}
  - name: side
    volumeMounts:
    - {name: work, mountPath: $DIR/work, subPath: inner}
`

func TestPodsMountsAreUsedAndThePodStays(t *testing.T) {
	h := newHost(t)
	h.tmpfs("tree/sub")
	must(t, os.WriteFile(h.path("tree/sub/file"), []byte("below\n"), 0o644))
	h.apply(webPod)
	h.expect("--pod web --container side", "echo shared > work/file", "")
	h.expect("--pod web --container app -v db:data",
		"cat work/etc/app.conf work/inner/file host/sub/file; for f in host/x host/sub/x work/etc/app.conf; do if touch $f; then exit 1; fi; done; touch data/x",
		"setting\nshared\nbelow\n")

	h.refuses("--pod web", "--container")
	h.refuses("--pod web --container nope", "app, side")
	h.refuses("--pod web --container app -v new:work", "already has a mount")
	h.refuses("--pod absent -v new:data", "absent")
	h.refuses("-v new:data --class dsik", `"disk"`)
	h.finish(h.command("get", "claim", "new"), 1)
	h.belay("path", "web", "work")
	h.belay("delete", "pod", "web")
	must(t, h.released())
}
