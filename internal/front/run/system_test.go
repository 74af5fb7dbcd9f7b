//go:build system

package run_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestPostgreSQLKeepsItsRowsOnADiskVolume(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "setpriv")
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pg_ctl")
	if len(found) == 0 {
		sandbox.Skip(t, "needs Debian's postgresql")
	}
	h := newHost(t)
	must(t, os.Chmod(h.dir, 0o755))
	// The server listens in the sandbox's own network, and on no socket file.
	as := "setpriv --reuid postgres --regid postgres --init-groups " + filepath.Dir(found[0]) + "/"
	start := as + "pg_ctl -D db/data -l db/log -w -o '-k \"\" -h 127.0.0.1 -p 5544' start"
	query := func(sql string) string {
		return h.belay(sh("", as+`psql -XAtq -h 127.0.0.1 -p 5544 -c "`+sql+`"`)...)
	}

	r := h.start(sh("-v pg:db --class disk --size 256Mi", "chown postgres db; "+as+"initdb -A trust db/data; "+start)...)
	r.await("the command has ended")
	query("create table t as select generate_series(1, 1000) n")
	if len(sandbox.Loops(h.root)) != 1 {
		t.Fatalf("the server runs on %q", sandbox.Loops(h.root))
	}
	h.belay(sh("-v pg:db", as+"pg_ctl -D db/data -w stop")...)
	r.exits(0)
	must(t, h.released())
	if loops := sandbox.Loops(h.root); len(loops) > 0 {
		t.Fatalf("%q is still attached", loops)
	}

	r = h.start(sh("-v pg:db", start)...)
	r.await("the command has ended")
	if got := query("select count(*), sum(n) from t"); got != "1000|500500\n" {
		t.Errorf("read back %q", got)
	}
	must(t, r.Process.Signal(unix.SIGTERM))
	r.exits(0)
	must(t, h.released())
}

func TestHungVolumeOfAnotherWorkloadIsDroppedUntouched(t *testing.T) {
	sandbox.NeedRoot(t)
	h := newHost(t)
	h.apply(scratch("other"))
	dir := filepath.Join(strings.TrimSpace(h.belay("path", "other", "v")), "hung")
	must(t, os.Mkdir(dir, 0o755))
	hung := fusetest.Mount(t, dir)
	hung.Swallow()
	before := hung.Requests()
	r := h.start(sh("-v db:data", "echo pid=$$; read x || true")...)
	if inside := h.points(mounts.ReadPID(r.pid())); len(inside) > 0 || hung.Requests() != before {
		t.Errorf("the command has %q, after %d requests", inside, hung.Requests()-before)
	}
	r.stdin.Close()
	r.exits(0)
}

func TestRawBlockVolumeIsADevice(t *testing.T) {
	sandbox.NeedRoot(t)
	h := newHost(t)
	h.apply("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: raw}, spec: " +
		"{storageClassName: disk, volumeMode: Block, accessModes: [ReadWriteOnce], resources: {requests: {storage: 16Mi}}}}")
	h.expect("-v raw:dev/disk", "[ -b dev/disk ]; echo canary > dev/disk", "")
	h.refuses("-v raw:dev/disk -v raw:dev/ro:ro", "writable")
	h.expect("-v raw:dev/disk", "head -n 1 dev/disk", "canary\n")
	info, err := os.Stat(h.path("dev/disk"))
	if err = errors.Join(err, h.released()); err != nil || info.Size() > 0 {
		t.Fatalf("the host has %v, %v", info, err)
	}
}
