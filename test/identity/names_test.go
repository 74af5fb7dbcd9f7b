package identity

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestClaimMadeAgainGetsAVolumeOfAnotherName(t *testing.T) {
	eachDriver(t, func(t *testing.T, h *harness.Host, driver string) {
		h.Apply(db(driver, api.Delete))
		first := volumeOf(h, "db")
		h.Delete(db(driver, api.Delete))
		h.Apply(db(driver, api.Delete))
		if second := volumeOf(h, "db"); second == first {
			t.Fatalf("both volumes are named %s", first)
		}
	})
}

func TestRestoredDeletionSparesTheDataOfALaterClaim(t *testing.T) {
	eachDriver(t, func(_ *testing.T, h *harness.Host, driver string) {
		h.Apply(db(driver, api.Delete))
		h.OK("delete", "claim", "db", "--wait=false")
		restore := backUp(h)
		h.OK("delete", "workload", "db")
		h.Apply(db(driver, api.Delete))
		write(h, "db", "data", "newer")
		h.OK("delete", "workload", "db")

		restore()
		h.OK("delete", "workload", "db")
		h.Run("delete", "claim", "db") // it may have gone already
		h.Apply(db(driver, api.Delete))
		wantData(h, "db", "data", "newer")
	})
}

func TestRestoreDoesNotRepeatADeletionThatWasTakenBack(t *testing.T) {
	eachDriver(t, func(_ *testing.T, h *harness.Host, driver string) {
		h.Apply(db(driver, api.Delete))
		write(h, "db", "data", "kept")
		h.OK("delete", "claim", "db", "--wait=false")
		restore := backUp(h)
		h.Apply(db(driver, api.Delete))
		h.OK("delete", "workload", "db")

		restore()
		h.OK("delete", "workload", "db")
		h.Apply(db(driver, api.Delete))
		wantData(h, "db", "data", "kept")
	})
}

func TestClaimFindsItsDataWithoutTheStoreAndTheRootsIdentity(t *testing.T) {
	eachDriver(t, func(t *testing.T, h *harness.Host, driver string) {
		h.Apply(db(driver, api.Retain))
		write(h, "db", "data", "kept")
		h.OK("delete", "workload", "db")
		remove(h, "root.json", "store.db")

		listed := harness.Get[api.Volume](h, "volumes")
		if len(listed) != 1 || listed[0].Status.State != api.StateRetained || listed[0].Status.Claim.Name != "db" {
			t.Fatalf("want the volume retained for claim db, got %+v", listed)
		}
		h.Apply(db(driver, api.Retain))
		wantData(h, "db", "data", "kept")
	})
}

func TestRecordFollowsAVolumeToAnotherClaim(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		h.Apply(db(api.ClassDir, api.Retain))
		write(h, "db", "data", "moved")
		name := volumeOf(h, "db")
		h.Delete(claim("db") + pod("db"))
		h.Apply(strings.Replace(claim("shop"), "spec: {", "spec: {volumeName: "+name+", ", 1) + pod("shop", data("shop")))
		h.OK("delete", "workload", "shop")

		// The pool alone is given to a new root.
		other := harness.New(t)
		other.Must(os.CopyFS(filepath.Join(other.Root, "volumes"), os.DirFS(filepath.Join(h.Root, "volumes"))))
		other.Apply(db(api.ClassDir, api.Retain) + claim("shop") + pod("shop", data("shop")))
		wantData(other, "shop", "data", "moved")
		if volumeOf(other, "db") == name {
			t.Fatal("the earlier claim got the volume back")
		}
	})
}

func TestDataWithNoRecordIsListedAndGoesOnlyToAClaimThatNamesIt(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Apply(db(api.ClassDir, api.Retain))
	write(h, "db", "data", "kept")
	name := volumeOf(h, "db")
	h.OK("delete", "workload", "db")
	remove(h, "store.db")
	h.Must(os.Rename(filepath.Join(h.Root, "volumes", "records"), filepath.Join(h.Root, "elsewhere")))

	waits(h.Start("volume", "create", "stranger", "--size", "1Mi"), "its data may be in volume "+name)
	h.OK("get", "volume", name).Want(0, "retained")
	h.Apply(class(api.ClassDir, api.Retain) + strings.Replace(claim("db"), "spec: {", "spec: {volumeName: "+name+", ", 1) + pod("db", data("db")))
	wantData(h, "db", "data", "kept")
	h.OK("volume", "create", "stranger", "--size", "1Mi")
	if volumeOf(h, "stranger") == name {
		t.Fatal("a claim was given data that may be another's")
	}
}

func TestVolumeWithDataCannotBeTakenOffTheList(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.OK("volume", "create", "db")
	name := volumeOf(h, "db")
	h.OK("delete", "claim", "db")
	h.Run("delete", "volume", name).Want(1, "belay volume destroy "+name)
	h.OK("get", "volume", name).Want(0, "retained")
}

func TestRecordOfANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.OK("volume", "create", "db")
	files, _ := filepath.Glob(filepath.Join(h.Root, "volumes", "records", "*.json"))
	if len(files) != 1 {
		t.Fatalf("want one record, got %v", files)
	}
	h.Write(files[0], `{"format": 2}`)
	remove(h, "store.db")
	waits(h.Start("volume", "create", "db"), "use a newer belay")
	h.OK("get", "nodes").Want(0, "use a newer belay")
	h.WantFile(files[0], `{"format": 2}`)
}

func TestRecordOfFormat1IsRead(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Must(os.CopyFS(filepath.Join(h.Root, "volumes"), os.DirFS("testdata/pool-format1")))
	h.OK("run", "-v", "db:"+h.Dir+"/db", "--", "cat", h.Dir+"/db/canary").Want(0, "kept")
}

func TestDriverIsToldTheClaimsNameUnlessItsClassSaysNot(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	driver := h.Driver(testdriver.Config{})
	told := class(testdriver.DefaultName, api.Delete)
	h.Apply(told + claim("db"))
	h.Apply(strings.Replace(told, "{name: test}", `{name: test, annotations: {belay/send-names: "false"}}`, 1) + claim("logs"))

	calls := driver.Calls(testdriver.Create)
	const prefix = "csi.storage.k8s.io/"
	if got := calls[0].Parameters; got[prefix+"pvc/name"] != "db" || got[prefix+"pvc/namespace"] != "default" || got[prefix+"pv/name"] != calls[0].Name {
		t.Errorf("the driver was told %v", got)
	}
	if got := calls[len(calls)-1].Parameters; len(got) > 0 {
		t.Errorf("the driver was told %v, though its class hides names", got)
	}
}
