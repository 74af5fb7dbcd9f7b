//go:build system

package docker

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func member(t *testing.T, etcd *etcdtest.Cluster, name string) *host {
	h := newHost(t, "--node", name, "--etcd", strings.Join(etcd.Endpoints, ","))
	h.serve()
	h.belay.Await("in touch with the store")
	return h
}

func TestDockerVolumeFollowsItsContainerToAnotherNode(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t, etcdtest.Options{})
	a, b := member(t, etcd, "a"), member(t, etcd, "b")
	b.Driver(testdriver.Config{NodeID: "b", Backend: a.withDriver().Config.Backend})
	a.Write(a.use("db", "one", "class=csi")+"/canary", "alive")
	b.ok("Get", "db")
	b.call("Remove", "db").wantErr(t, "on node a")
	moved := make(chan answer)
	go func() {
		mounted, _ := b.post(t.Context(), "VolumeDriver.Mount", body("db", "two"))
		moved <- mounted
	}()
	b.belay.Await(`object="workload docker-db-`)
	if b.ok("Path", "db").Mountpoint != "" {
		t.Fatal("it is on two nodes")
	}
	a.ok("Unmount", "db", "one")
	b.WantFile((<-moved).Mountpoint+"/canary", "alive")
}

func TestDockerIsNeverToldNoSuchVolumeWithoutTheStore(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t, etcdtest.Options{})
	h := member(t, etcd, "a")
	path := h.use("db", "one")
	h.contain(path)
	h.ok("Create", "idle")
	check := func(stranger string) {
		t.Helper()
		if names := h.listed(); !slices.Contains(names, "db") || !slices.Contains(names, "idle") || h.ok("Path", "db").Mountpoint != path {
			t.Fatal(names)
		}
		for _, name := range []string{"idle", stranger} {
			if state := h.ok("Get", name).Volume.Status["state"]; state != "unknown" {
				t.Fatal(name, state)
			}
		}
	}
	etcd.Members[0].Pause()
	check("asked-of-a-silent-store")
	etcd.Kill()
	h.belay.Kill()
	h.serve()
	check("elsewhere")
	h.call("Get", strings.Repeat("0a", 32)).wantErr(t, "no such volume")
	if h.ok("Mount", "db", "two").Mountpoint != path || h.call("Mount", "idle", "three").Err == "" || h.call("Remove", "idle").Err == "" {
		t.Fatal("only what is mounted can be used")
	}

	etcd.Restart()
	sandbox.Eventually(t, func() error {
		if status := h.ok("Get", "idle").Volume.Status; status["state"] != "bound" {
			return errors.New(status["reason"])
		}
		return nil
	})
	// Docker may since have taken it for created.
	h.ok("Get", "elsewhere")
	h.call("Mount", "elsewhere", "four").wantErr(t, "no claim")
	h.ok("Remove", "elsewhere")
	h.call("Get", "elsewhere").wantErr(t, "no such volume")
}
