package docker

import "testing"

func TestCreateWithALargerSizeGrowsTheVolume(t *testing.T) {
	h := served(t)
	wantSize := func(size string) {
		t.Helper()
		if status := h.ok("Get", "db").Volume.Status; status["size"] != size {
			t.Fatalf("want the size %s in %v", size, status)
		}
	}
	h.Write(h.use("db", "a", "size=1Gi")+"/canary", "alive")
	h.ok("Create", "db", "size=2Gi")
	h.ok("Create", "db", "size=1Gi")
	h.call("Create", "db", "size=512Mi").wantErr(t, "cannot shrink")
	wantSize("2Gi")

	h.ok("Unmount", "db", "a")
	h.ok("Remove", "db")
	h.WantFile(h.use("db", "b", "size=3Gi")+"/canary", "alive")
	wantSize("3Gi")
}
