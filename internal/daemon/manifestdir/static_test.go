package manifestdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/sandbox"
)

// withDB returns a rig whose file a.yaml has declared a claim and a workload.
func withDB(t *testing.T) *rig {
	r := newRig(t)
	r.write("a.yaml", claim("1Gi")+pod("db", "v"))
	r.want(asDeclared...)
	return r
}

var (
	asDeclared = []string{"claim data a.yaml", "workload db a.yaml"}
	released   = []string{"claim data -", "workload db a.yaml!"}
	disowned   = []string{"claim data -", "workload db -"}
)

func TestWhatCannotBeReadKeepsWhatItDeclared(t *testing.T) {
	for name, c := range map[string]struct {
		spoil   func(*rig)
		warning string
	}{
		"empty":      {func(r *rig) { r.write("a.yaml", "") }, "holds no manifest"},
		"comments":   {func(r *rig) { r.write("a.yaml", "# soon\n") }, "holds no manifest"},
		"unparsable": {func(r *rig) { r.write("a.yaml", "kind: [") }, "a.yaml:"},
		"too large":  {func(r *rig) { r.write("a.yaml", claim("1Gi")+strings.Repeat("\n", maxRead)) }, "larger than"},
		"refused": {func(r *rig) {
			r.write("a.yaml", claim("1Gi")+strings.Replace(pod("db", "v"), "{}", "{medium: Memory}", 1))
		}, "cannot change"},
		"other node": {func(r *rig) {
			r.write("a.yaml", strings.Replace(pod("web", "v"), "spec: {", "spec: {nodeName: there, ", 1))
		}, "its own node"},
		"dangling": {func(r *rig) { r.must(errors.Join(os.Remove(r.path("a.yaml")), os.Symlink("no", r.path("a.yaml")))) }, "link to nothing"},
		"pipe":     {func(r *rig) { r.must(errors.Join(os.Remove(r.path("a.yaml")), unix.Mkfifo(r.path("a.yaml"), 0o600))) }, "not a regular file"},
		"renamed while empty": {func(r *rig) {
			r.write("a.yaml", "")
			r.must(os.Rename(r.path("a.yaml"), r.path("b.yaml")))
		}, "b.yaml"},
		"directory missing": {func(r *rig) { r.must(os.Rename(r.config.Dir, r.config.Dir+".old")) }, "no such file"},
		"other filesystem":  {func(r *rig) { r.must(unix.Mount("other", r.config.Dir, "tmpfs", 0, "")) }, "another filesystem"},
		"hidden by a bind":  {func(r *rig) { r.must(unix.Mount(sandbox.Dir(r), r.config.Dir, "", unix.MS_BIND, "")) }, "another filesystem"},
	} {
		t.Run(name, func(t *testing.T) {
			r := withDB(t)
			c.spoil(r)
			r.want(asDeclared...)
			r.want(asDeclared...)
			if n := strings.Count(r.log.String(), "level=WARN"); n != 1 {
				t.Errorf("the problem was logged %d times:\n%s", n, &r.log)
			}
			r.restart()
			r.want(asDeclared...)
			r.must(r.warns(c.warning))
		})
	}
}

func TestRemovedFileReleasesOnlyItsWorkloads(t *testing.T) {
	r := withDB(t)
	r.write("broken.yaml", "kind: [")
	r.write("other.yml", pod("web", "v"))
	r.write(".hidden.yaml", pod("hidden", "v"))
	r.must(os.Rename(r.path("a.yaml"), r.path("a.yaml.off")))
	r.restart()
	r.want("claim data -", "workload db a.yaml!", "workload web other.yml")
}

func TestGraceStartsAgainWhenTheWorkloadIsSeenOrNothingIs(t *testing.T) {
	for name, interrupt := range map[string]func(*rig){
		"seen":    func(r *rig) { r.write("a.yaml", claim("1Gi")+pod("db", "v")) },
		"unknown": func(r *rig) { r.write("a.yaml", "") },
	} {
		t.Run(name, func(t *testing.T) {
			r := withDB(t)
			r.write("a.yaml", claim("1Gi"))
			due := r.step().due
			interrupt(r)
			r.step()
			sleep(t.Context(), time.Until(due))
			r.write("a.yaml", claim("1Gi"))
			r.step()
			r.must(r.has(asDeclared...))
			r.want("claim data a.yaml", "workload db a.yaml!")
		})
	}
}

func TestMovesDisturbNothing(t *testing.T) {
	r := withDB(t)
	before := r.workload("db")
	r.must(os.Rename(r.path("a.yaml"), r.path("b.yaml")))
	r.want("claim data b.yaml", "workload db b.yaml")
	r.write("a.yaml", pod("db", "v"))
	r.want("claim data b.yaml", "workload db b.yaml")
	r.write("b.yaml", claim("1Gi"))
	r.want("claim data b.yaml", "workload db a.yaml")
	if after := r.workload("db"); !after.Created.Equal(before.Created) || len(r.Warnings()) > 0 {
		t.Errorf("%+v became %+v, with %q", before, after, r.Warnings())
	}
}

func TestRivalFileDoesNotReplaceAWorkload(t *testing.T) {
	r := withDB(t)
	r.write("0.yaml", pod("db", "rival"))
	r.want(asDeclared...)
	r.must(r.warns("declared differently"))
	r.write("a.yaml", "")
	r.want(asDeclared...)
}

func TestWorkloadAppliedByHandIsAdoptedOnlyAsItIs(t *testing.T) {
	r := newRig(t)
	r.applyByHand(pod("db", "v"))
	r.write("a.yaml", pod("db", "other"))
	r.want("workload db -")
	r.must(r.warns("applied by hand"))
	r.write("a.yaml", pod("db", "v"))
	r.want("workload db a.yaml")
	r.want("workload db a.yaml")
}

func TestUIDFollowsTheSpecAndNotTheStore(t *testing.T) {
	r := withDB(t)
	first := r.workload("db").UID
	r.newStore()
	r.want(asDeclared...)
	// Mounts are adopted by it, so it can never change.
	if second := r.workload("db").UID; first != second || first != "1c947218-783b-8367-890d-579a1f7465ef" {
		t.Errorf("the UIDs are %s and %s", first, second)
	}
	r.write("a.yaml", claim("1Gi")+pod("db", "edited"))
	r.rescan = time.Hour
	r.follow()
	sandbox.Eventually(t, func() error {
		if edited := r.workload("db"); edited.UID != first || edited.Spec.Volumes[0].Name != "edited" || !edited.Deleted.IsZero() {
			return fmt.Errorf("after the edit: %+v", edited)
		}
		return nil
	})
}

func TestAnotherSourceReleasesNothingOfTheEarlierOne(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"dropped":           func(r *rig) { r.config.Dir = "" },
		"another directory": func(r *rig) { r.config.Dir = sandbox.Dir(r) },
		"accepted filesystem": func(r *rig) {
			r.must(errors.Join(unix.Mount("other", r.config.Dir, "tmpfs", 0, ""), os.Remove(r.config.State)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := withDB(t)
			change(r)
			r.want(disowned...)
			if _, err := os.Stat(r.config.State); errors.Is(err, fs.ErrNotExist) != (r.config.Dir == "") {
				t.Errorf("the state file: %v", err)
			}
		})
	}
}

func TestMovedDirectoryTakesItsWorkloadsAlong(t *testing.T) {
	r := withDB(t)
	r.must(os.Rename(r.config.Dir, r.config.Dir+".new"))
	r.config.Dir += ".new"
	r.want(asDeclared...)
	r.must(os.Remove(r.path("a.yaml")))
	r.want(released...)
}

func TestDirectoryBoundOntoItselfIsTheSame(t *testing.T) {
	r := withDB(t)
	r.must(unix.Mount(r.config.Dir, r.config.Dir, "", unix.MS_BIND, ""))
	r.must(os.Remove(r.path("a.yaml")))
	r.want(released...)
}

func TestStateThatCannotBeReadStopsAllAndIsLeftAlone(t *testing.T) {
	for content, warning := range map[string]string{`{"format": 2, "dir": []}`: "newer belay", "{": "damaged"} {
		t.Run(warning, func(t *testing.T) {
			r := withDB(t)
			r.must(errors.Join(os.WriteFile(r.config.State, []byte(content), 0o600), os.Remove(r.path("a.yaml"))))
			r.want(asDeclared...)
			r.must(r.warns(warning))
			if after, _ := os.ReadFile(r.config.State); string(after) != content {
				t.Errorf("the state became %s", after)
			}
		})
	}
}

func TestRemovalReleasesThoughTheStateCannotBeWritten(t *testing.T) {
	r := newRig(t)
	r.config.State = filepath.Join(sandbox.Dir(t), "state.json")
	r.must(unix.Mount("full", filepath.Dir(r.config.State), "tmpfs", 0, "nr_inodes=1"))
	r.write("a.yaml", claim("1Gi")+pod("db", "v"))
	r.want(asDeclared...)
	r.must(os.Remove(r.path("a.yaml")))
	r.want(released...)
	if n := strings.Count(r.log.String(), "cannot be written"); n != 1 {
		t.Errorf("the problem was logged %d times:\n%s", n, &r.log)
	}
}

func TestFilterLeavesOutWithoutReleasing(t *testing.T) {
	r := withDB(t)
	r.write("b.yaml", secret("swordfish")+pod("web", "v"))
	r.config.Filter = func(all api.Objects) api.Objects {
		if len(all.Refs()) != 4 {
			t.Errorf("the filter saw %v", all.Refs())
		}
		return api.Objects{Secrets: all.Secrets}
	}
	r.want("claim data a.yaml", "secret keys b.yaml", "workload db a.yaml")
	if state, _ := os.ReadFile(r.config.State); strings.Contains(string(state)+r.log.String(), "swordfish") {
		t.Errorf("the secret is in\n%s\n%s", state, &r.log)
	}
}

func TestRunFollowsEventsAndOutlastsTheStore(t *testing.T) {
	r := newRig(t)
	r.rescan = time.Hour
	r.store.down.Store(true)
	r.write("a.yaml", claim("1Gi")+pod("db", "v"))
	r.follow()
	sandbox.Eventually(t, func() error { return r.warns("no route to the store") })
	r.store.down.Store(false)
	r.await(asDeclared...)
	// The watch must move to a directory that takes the place of the first.
	next := sandbox.Dir(t)
	r.must(unix.Renameat2(unix.AT_FDCWD, next, unix.AT_FDCWD, r.config.Dir, unix.RENAME_EXCHANGE))
	r.await(released...)
	r.write("b.yaml", pod("web", "v"))
	r.await(append(released, "workload web b.yaml")...)
}

func TestRescanFindsAChangeBehindALink(t *testing.T) {
	r := newRig(t)
	r.rescan = 10 * time.Millisecond
	target := filepath.Join(sandbox.Dir(t), "real")
	r.must(os.Symlink(target, r.path("a.yaml")))
	r.write("a.yaml", claim("1Gi"))
	r.follow()
	r.await("claim data a.yaml")
	r.must(os.WriteFile(target, []byte(claim("1Gi")+pod("db", "v")), 0o644))
	r.await(asDeclared...)
}

func TestOnceWaitsOutTheGrace(t *testing.T) {
	r := withDB(t)
	r.must(os.Remove(r.path("a.yaml")))
	r.restart()
	r.Once(t.Context())
	r.must(r.has(released...))
}
