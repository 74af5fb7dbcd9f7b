package recovery

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/local/bolt"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

// A change of format adds an archive. Those that exist are never written again.
var newArchive = flag.String("archive", "", "first write what this belay stores to the new `file`, such as testdata/format2.tar.gz")

// staticVolume declares a volume that the test driver already has, and a claim for it.
func staticVolume(name string) string {
	return strings.ReplaceAll(`---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: NAME}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce],
 csi: {driver: `+testdriver.DefaultName+`, volumeHandle: NAME}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: NAME}, spec: {storageClassName: "", volumeName: NAME}}
`, "NAME", name)
}

// storedHome is where an archive was made and is opened, since it holds absolute
// paths. Every machine has it, and the sandbox lets a test cover it.
const storedHome = "/dev/shm"

func atStoredHome(t *testing.T) *rig {
	h := harness.New(t)
	h.Must(unix.Mount("stored", storedHome, "tmpfs", 0, "mode=755"))
	h.Dir, h.Root = storedHome, storedHome+"/root"
	return rigOn(t, h)
}

// storedVolumes each hold the file "password", which has the volume's name in it.
var storedVolumes = map[string][]string{"db": {"data", "fixed", "host", "scratch"}, "static": {"data"}}

func writeArchive(t *testing.T) {
	r := atStoredHome(t)
	r.startDriver()
	r.driver.AddVolume("fixed")
	r.OK("volume", "create", "retained")
	r.OK("delete", "claim", "retained")
	r.Write(watched+"/static.yaml", claim("static", api.ClassDir)+pod("static", data("static")))
	r.boot = "00000000-0000-4000-8000-000000000001"
	r.serve("--manifests", watched)
	r.Apply(`
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: ` + testdriver.DefaultName + `}, spec: {podInfoOnMount: true, volumeLifecycleModes: [Persistent, Ephemeral]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {password: settings}}
` + secret + staticVolume("fixed") + onCSI("leaving") + onCSI("db", scratch, memory, keys,
		"{name: settings, configMap: {name: settings}}",
		"{name: fixed, persistentVolumeClaim: {claimName: fixed}}",
		"{name: host, hostPath: {path: "+storedHome+"/host, type: DirectoryOrCreate}}",
		"{name: inline, csi: {driver: "+testdriver.DefaultName+"}}"))
	r.awaitStatic("static")
	for workload, volumes := range storedVolumes {
		for _, volume := range volumes {
			r.Write(r.Path(workload, volume)+"/password", volume)
		}
	}
	r.driver.Inject(testdriver.Fault{Method: testdriver.Unstage, Stall: true})
	r.OK("delete", "workload", "leaving", "--wait=false")
	r.driver.WaitStalled(1)
	r.server.Stop()
	r.driver.Clear()
	r.driver.Kill()
	r.dropMounts()
	r.Must(filepath.WalkDir(r.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() == fs.ModeSocket {
			return os.Remove(path)
		}
		return err
	}))
	file, err := os.OpenFile(*newArchive, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	r.Must(err)
	compressed := gzip.NewWriter(file)
	archive := tar.NewWriter(compressed)
	r.Must(errors.Join(archive.AddFS(os.DirFS(r.Dir)), archive.Close(), compressed.Close(), file.Close()))
}

func (r *rig) unpack(name string) {
	compressed, err := gzip.NewReader(strings.NewReader(r.read(name)))
	r.Must(err)
	for archive := tar.NewReader(compressed); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		r.Must(err)
		content, err := io.ReadAll(archive)
		r.Must(err)
		switch path, mode := filepath.Join(r.Dir, header.Name), header.FileInfo().Mode(); {
		case mode.IsDir():
			r.Must(os.MkdirAll(path, mode.Perm()))
		default:
			r.Must(os.WriteFile(path, content, mode.Perm()))
		}
	}
}

func names[T interface{ Ref(api.Kind) api.Ref }](r *rig, kind api.Kind) (found []string) {
	for _, object := range harness.Get[T](r.Host, kind.Plural()) {
		found = append(found, object.Ref(kind).String())
	}
	return found
}

var complaint = regexp.MustCompile(`level=WARN.*(store|journal|record|manifest|explain)`)

func TestStoredRootsStillOpen(t *testing.T) {
	if *newArchive != "" && !t.Run("write", writeArchive) {
		return
	}
	archives, err := filepath.Glob("testdata/*.tar.gz")
	if len(archives) == 0 {
		t.Fatalf("there is no archive: %v", err)
	}
	for _, archive := range archives {
		// Without its journal a root has to read its markers.
		for _, lost := range []string{"nothing", layout.Journal} {
			t.Run(filepath.Base(archive)+" less "+lost, func(t *testing.T) {
				r := atStoredHome(t)
				r.unpack(archive)
				if lost == layout.Journal {
					r.damage(lost, "missing")
				}
				r.wantStoredRootWhole()
				if log := r.server.Stop().Stderr; lost != layout.Journal && complaint.MatchString(log) {
					t.Errorf("something was not understood:\n%s", log)
				}
			})
		}
	}
}

func (r *rig) wantStoredRootWhole() {
	found := slices.Concat(names[api.Workload](r, api.KindWorkload), names[api.Claim](r, api.KindClaim),
		names[api.Volume](r, api.KindVolume), names[api.Class](r, api.KindClass), names[api.Driver](r, api.KindDriver),
		names[api.Data](r, api.KindSecret), names[api.Data](r, api.KindConfigMap))
	for _, want := range []string{
		"workload db", "workload leaving", "workload static", "claim db", "claim fixed", "claim leaving", "claim static",
		"volume fixed", "class test", "driver " + testdriver.DefaultName, "secret keys", "configmap settings",
	} {
		if !slices.Contains(found, want) {
			r.t.Errorf("there is no %s in %q", want, found)
		}
	}
	r.OK("get", "volumes").Want(0, "retained")
	r.startDriver()
	r.serve()
	r.awaitStatic("static")
	canaries := []canary{{workload: "db", volume: "keys", text: "swordfish"}, {workload: "db", volume: "settings", text: "settings"}}
	for workload, volumes := range storedVolumes {
		for _, volume := range volumes {
			canaries = append(canaries, canary{workload: workload, volume: volume, text: volume})
		}
	}
	r.wantHandedOut(canaries)
	r.wantNoCalls(testdriver.Delete)
	// The directory in memory is new after a reboot, so belay must have read it before this counts.
	r.Write(watched+"/witness.yaml", pod("witness", scratch))
	r.awaitStatic("witness")
	r.Must(errors.Join(os.Remove(r.Dir+"/manifests/static.yaml"), os.Remove(r.Dir+"/manifests/witness.yaml")))
	r.Must(r.gone(workloadRef("leaving"), workloadRef("static"), workloadRef("witness")))
	r.finish("db")
}

func raiseJSON(r *rig, path string) {
	text := strings.NewReplacer(`"format":1`, `"format":99`, `"format": 1`, `"format": 99`, `"format": 2`, `"format": 99`).Replace(r.read(path))
	r.Write(path, text)
}

func raiseBolt(r *rig, path string) {
	db, err := bbolt.Open(path, 0o600, nil)
	r.Must(err)
	sealed := binary.BigEndian.AppendUint32(nil, crc32.Checksum([]byte("format99"), crc32.MakeTable(crc32.Castagnoli)))
	r.Must(errors.Join(db.Update(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("header")).Put([]byte("format"), append(sealed, "99"...))
	}), db.Close()))
}

func raiseObjects(r *rig, path string) {
	s, _, err := bolt.Open(path, false)
	r.Must(err)
	entry, err := s.Get(r.ctx, model.ClusterKey)
	r.Must(err)
	newer := bytes.Replace(entry.Value, fmt.Appendf(nil, `"format":%d`, model.Format), []byte(`"format":99`), 1)
	_, err = s.Commit(r.ctx, store.Txn{Put: map[string][]byte{model.ClusterKey: newer}})
	r.Must(errors.Join(err, s.Close()))
}

func raiseMarker(r *rig, path string) {
	raiseJSON(r, path)
	r.damage(layout.Journal, "missing")
}

func TestNewerFormatIsRefusedAndLeftUntouched(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		file  string
		raise func(*rig, string)
	}{
		"identity": {layout.Identity, raiseJSON},
		"store":    {layout.Store, raiseBolt},
		"objects":  {layout.Store, raiseObjects},
		"journal":  {layout.Journal, raiseBolt},
		"marker":   {"workloads/*/" + layout.MarkerName, raiseMarker},
	} {
		t.Run(name, func(t *testing.T) {
			r, _, canaries := withStaticDB(t)
			r.server.Stop()
			path := r.glob(c.file)[0]
			c.raise(r, path)
			before := r.read(path)
			for _, args := range [][]string{{"get", "workloads"}, {"serve"}, {"volume", "create", "new"}} {
				r.Run(args...).Want(1, "format 99", "belay")
			}
			if r.read(path) != before || len(r.glob("*.db.*")) > 0 {
				t.Errorf("%s was changed or set aside", path)
			}
			r.wantUntouched(canaries)
		})
	}
	// The rest of the root is still served.
	t.Run("watched directory", func(t *testing.T) {
		r, _, canaries := withStaticDB(t)
		r.server.Stop()
		raiseJSON(r, r.file(staticState))
		before := r.read(r.file(staticState))
		r.serve("--manifests=")
		r.awaitReport("format 99")
		r.wantKept(canaries)
		r.WantFile(r.file(staticState), before)
	})
}
