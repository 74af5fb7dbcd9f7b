package identity

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
)

// fill makes a claim that holds its own name, and returns the path of its data.
func fill(h *harness.Host, driver, name string) string {
	h.OK("run", "--class", driver, "--size", "8Mi", "-v", name+":"+h.Dir+"/mnt", "--", "sh", "-c", "echo "+name+" >"+h.Dir+"/mnt/canary")
	found, _ := filepath.Glob(filepath.Join(h.Root, "volumes", driver, volumeOf(h, name)+"*"))
	return found[0]
}

func read(h *harness.Host, name string) *harness.Process {
	return h.Start("run", "-v", name+":"+h.Dir+"/mnt", "--", "cat", h.Dir+"/mnt/canary")
}

func swappedDataIsRefused(t *testing.T, driver string) {
	t.Parallel()
	h := harness.New(t)
	fill(h, driver, "first")
	m, n := fill(h, driver, "m"), fill(h, driver, "n")

	// A pool that is restored whole raises no alarm, and is then known again.
	h.Must(os.Rename(h.Root+"/volumes", h.Root+"/backup"))
	h.Must(exec.Command("cp", "-r", h.Root+"/backup", h.Root+"/volumes").Run())
	read(h, "m").Wait().Want(0, "m\n")
	read(h, "n").Wait().Want(0, "n\n")

	h.Must(os.Rename(m, m+".swap"))
	h.Must(os.Rename(n, m))
	h.Must(os.Rename(m+".swap", n))
	h.Run("doctor").Want(1, "belay volume accept "+m)
	waits(read(h, "m"), "belay volume accept "+m)
	h.OK("volume", "accept", m)
	read(h, "m").Wait().Want(0, "n\n")
}

func TestSwappedDirectoriesAreRefused(t *testing.T) { swappedDataIsRefused(t, api.ClassDir) }

func TestMissingOrEmptiedDirectoryIsReported(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	path := fill(h, api.ClassDir, "db")
	h.Must(os.Rename(path, h.Root+"/away"))
	h.OK("get", "claims").Want(0, "its data is missing from "+path)
	h.Run("doctor").Want(1, "its data is missing from "+path)
	h.Must(os.Mkdir(path, 0o777))
	waits(read(h, "db"), "was replaced with an empty directory")
	h.Write(path+"/canary", "restored")
	read(h, "db").Wait().Want(0, "restored")
}

func TestRunFailsIfItsDirectoryIsTakenAway(t *testing.T) {
	for name, mishap := range map[string]string{
		"removed":  `rm "$0"/* && rmdir "$0"`,
		"replaced": `mv "$0" "$0.old" && cp -a "$0.old" "$0"`,
	} {
		for _, how := range []string{"-v", "--pod"} {
			t.Run(name+how, func(t *testing.T) {
				harness.BothWays(t, func(_ *testing.T, h *harness.Host) {
					path, what := fill(h, api.ClassDir, "db"), "db:"+h.Dir+"/mnt"
					if how == "--pod" {
						what = "db"
						h.Apply("{apiVersion: v1, kind: Pod, metadata: {name: db}, spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: db}}], " +
							"containers: [{name: c, volumeMounts: [{name: v, mountPath: " + h.Dir + "/mnt}]}]}}")
					}
					h.OK("run", how, what, "--", "touch", "mnt/early")
					run := h.Start("run", how, what, "--", "sh", "-c", "echo started >&2; until [ -e gone ]; do sleep 0.02; done; touch mnt/late; true")
					run.Await("started")
					h.Must(exec.Command("sh", "-c", mishap, path).Run())
					h.Write(h.Dir+"/gone", "")
					run.Wait().Want(1, "claim db: ", path+" was removed, replaced or moved")
				})
			})
		}
	}
}

func TestDamagedRecordIsReported(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.OK("volume", "create", "db")
	records, _ := filepath.Glob(h.Root + "/volumes/records/*.json")
	h.Write(records[0], "")
	remove(h, "store.db")
	h.OK("get", "volumes").Want(0, records[0]+" is damaged")
	h.Run("doctor").Want(1, records[0]+" is damaged")
}

func TestNewClaimWaitsWhileDataMayBeItsOwn(t *testing.T) {
	for _, wayOut := range []string{"bind", "destroy"} {
		t.Run(wayOut, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			name := filepath.Base(fill(h, api.ClassDir, "db"))
			records, _ := filepath.Glob(h.Root + "/volumes/records/*.json")
			h.Write(records[0], "")
			remove(h, "store.db")
			h.Serve()
			waits(read(h, "db"), "belay volume destroy "+name)
			other := h.Start("volume", "create", "other")
			other.Await("volumeName: " + name)
			wantEntries(t, h.Root+"/volumes/dir/*", 1)

			if wayOut == "bind" {
				h.OK("delete", "claim", "db")
				h.Apply("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db}, spec: {volumeName: " + name +
					", accessModes: [ReadWriteOnce], resources: {requests: {storage: 8Mi}}}}")
				read(h, "db").Wait().Want(0, "db\n")
			} else {
				h.OK("volume", "destroy", name)
			}
			other.Wait().Want(0)
		})
	}
}

func TestIdentityOfEachFormat(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	fill(h, api.ClassDir, "db")
	h.OK("run", "-v", "db:"+h.Dir+"/mnt", "--", "rm", h.Dir+"/mnt/canary")
	files, _ := filepath.Glob(h.Root + "/volumes/records/*.data")
	for text, want := range map[string]string{`{"format":1,"data":"12@1.000000000"}`: "was replaced", `{"format":2}`: "use a newer belay"} {
		h.Write(files[0], text)
		h.Run("doctor").Want(1, want)
	}
}

func TestAcceptingAnEmptyPoolFinishesNoDestruction(t *testing.T) {
	harness.BothWays(t, func(_ *testing.T, h *harness.Host) {
		s := newSSD(h)
		canary, name := s.keep(), volumeOf(h, "db")
		s.unmount()
		waits(h.Start("volume", "destroy", "db"), "is not at "+s.pool)
		h.OK("volume", "accept", s.pool).Want(0, name+" is no longer to be destroyed")
		h.Delete(claim("db"))
		h.OK("get", "volume", name).Want(0, "retained", "its data is missing")
		h.WantFile(canary, "kept")
	})
}

func TestRestoreOfAllTheRootsFilesDoesNotRepeatADeletionThatWasTakenBack(t *testing.T) {
	eachDriver(t, func(_ *testing.T, h *harness.Host, driver string) {
		copyState := func(from, to string) {
			h.Must(exec.Command("sh", "-c", `mkdir -p "$1" && cp "$0"/*.db "$0"/*.json "$1"`, from, to).Run())
		}
		h.Apply(db(driver, api.Delete))
		h.OK("delete", "claim", "db", "--wait=false")
		copyState(h.Root, h.Dir+"/backup")
		h.Apply(db(driver, api.Delete))
		write(h, "db", "data", "newer")
		h.OK("delete", "workload", "db")

		copyState(h.Dir+"/backup", h.Root)
		h.OK("delete", "workload", "db")
		h.Apply(db(driver, api.Delete))
		wantData(h, "db", "data", "newer")
	})
}
