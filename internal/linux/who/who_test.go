package who

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

var id, otherID = strings.Repeat("3f2a", 16), strings.Repeat("77b0", 16)

func TestGroupsNameTheInnermostContainerOrElseTheUnit(t *testing.T) {
	for text, want := range map[string]group{
		"0::/system.slice/docker-" + id + ".scope\n":                                  {container: id},
		"5:pids:/docker/" + id + "\n0::/system.slice/containerd.service\n":            {container: id},
		"0::/machine.slice/libpod-" + id + ".scope/container\n":                       {container: id},
		"0::/system.slice/web.service/libpod-payload-" + id + "\n":                    {container: id},
		"0::/../kubepods.slice/kubepods-pod1.slice/cri-containerd-" + id + ".scope\n": {container: id},
		"0::/docker/" + otherID + "/docker/" + id + "\n":                              {container: id},
		"0::/system.slice/system-postgresql.slice/postgresql@16-main.service\n":       {unit: "postgresql@16-main.service"},
		"0::/user.slice/user-1000.slice/user@1000.service/app.slice/vte-1.scope\n":    {},
		"0::/\n": {},
	} {
		if got := parseGroup(text); got != want {
			t.Errorf("%q gives %+v, want %+v", text, got, want)
		}
	}
}

func TestNamesComeFromTheEnginesFiles(t *testing.T) {
	config := "/data/containers/" + id + "/config.v2.json"
	list := `[{"id": "` + otherID + `", "names": ["other"]}, {"id": "` + id + `", "names": ["db"]}]`
	for engine, c := range map[string]struct {
		file, content string
		want          name
	}{
		"docker":      {config, `{"Name": "/shop_db_1"}`, name{container: "shop_db_1"}},
		"podman":      {"/store/overlay-containers/containers.json", list, name{container: "db"}},
		"podman --rm": {"/store/overlay-containers/volatile-containers.json", list, name{container: "db"}},
		"kubernetes":  {"/var/log/containers/db-0_shop_pg-main-" + id + ".log", "", name{"pg-main", "shop/db-0"}},
		"nerdctl": {
			"/run/containerd/io.containerd.runtime.v2.task/default/" + id + "/config.json",
			`{"annotations": {"nerdctl/name": "db"}}`, name{container: "db"},
		},
		"escapes": {config, `{"Name": "/\u001b[2J"}`, name{}},
		"damaged": {config, `{"Name": "/db`, name{}},
	} {
		h := host{t.TempDir(), []string{"/data/containers/" + id + "/hostname", "/store/overlay/1/diff"}}
		file := filepath.Join(h.root, c.file)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := h.find(id); got != c.want {
			t.Errorf("%s: got %+v, want %+v", engine, got, c.want)
		}
	}
}

func TestPipeInPlaceOfAnEnginesFileIsNotOpened(t *testing.T) {
	h := host{root: t.TempDir()}
	if err := unix.Mkfifo(h.root+"/config.json", 0o600); err != nil {
		t.Fatal(err)
	}
	if _, ok := read[struct{}](h, "config.json"); ok {
		t.Error("it was read")
	}
}

func TestEngineThatHangsCostsOneSearchAndGivesIDs(t *testing.T) {
	var searches atomic.Int32
	revived := make(chan struct{})
	c := &cache{patience: time.Millisecond, find: func(string, int) name {
		searches.Add(1)
		<-revived
		return name{container: "db"}
	}}
	for _, each := range []string{id, otherID, id} {
		if got := c.of(each, 1); got.container != each[:12] {
			t.Errorf("got %+v", got)
		}
	}
	close(revived)
	<-c.searches[id].done
	if got := c.of(id, 1); got.container != "db" || searches.Load() != 1 {
		t.Errorf("got %+v after %d searches", got, searches.Load())
	}
}

func TestAdviceNamesWhatAPersonWouldStop(t *testing.T) {
	p := mounts.Process{PID: 812, Command: "postgres"}
	for want, u := range map[string]User{
		"postgres (pid 812); stop that process":                                 {Process: p},
		"postgres (pid 812) in container shop_db_1; stop container shop_db_1":   {Process: p, Container: "shop_db_1"},
		"postgres (pid 812) in container pg of pod shop/db; stop pod shop/db":   {Process: p, Container: "pg", Pod: "shop/db"},
		"postgres (pid 812) in pg.service; stop pg.service":                     {Process: p, Unit: "pg.service", leadsUnit: true},
		"postgres (pid 812) in cron.service; stop that process":                 {Process: p, Unit: "cron.service"},
		`the mount namespace that is bound to "/run/ns/a"; unmount "/run/ns/a"`: {file: `"/run/ns/a"`},
	} {
		if got := u.String() + "; " + u.Advice(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
