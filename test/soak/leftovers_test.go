//go:build system

package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/local/bolt"
	"github.com/belay-storage/belay/test/sandbox"
)

const notesFile = "status.json"

var (
	// lastingKinds are those of the keys that a host with nothing declared may have.
	lastingKinds = []api.Kind{model.KindCluster, api.KindNode}
	rootEntries  = []string{
		layout.Socket, layout.Identity, "root.path", "machine.json", "pools", "records", "seen.json", "sight", "sight.json",
		layout.Store, layout.Journal,
		layout.Drivers, layout.Volumes, layout.Staging, layout.Workloads, layout.Quarantine, layout.Paths,
	}
)

// leftovers describes all that is there, and should not be once everything is deleted.
func (r *rig) leftovers() error {
	var left []string
	for _, pattern := range []string{"*", layout.Volumes + "/*/*", "records/*/*", layout.Quarantine + "/*"} {
		paths, _ := filepath.Glob(filepath.Join(r.Root, pattern))
		for _, path := range paths {
			if name := strings.TrimPrefix(path, r.Root+"/"); !slices.Contains(rootEntries, name) {
				left = append(left, name)
			}
		}
	}
	ours := []int{1, os.Getpid(), r.server.Pid, r.helper()}
	for _, d := range r.drivers {
		ours = append(ours, d.PID())
		for _, volume := range d.Volumes() {
			left = append(left, "the driver's volume "+volume.String())
		}
		for _, device := range sandbox.Loops(d.Config.Backend) {
			left = append(left, "the driver's loop device "+device)
		}
	}
	for _, p := range processes() {
		if !slices.Contains(ours, p.pid) {
			left = append(left, fmt.Sprintf("process %+v", p))
		}
	}
	keys, err := r.leftKeys()
	for _, what := range append(left, keys...) {
		err = errors.Join(err, errors.New("left: "+what))
	}
	return errors.Join(err, r.Leftovers())
}

// leftKeys excuses a tombstone until it expires.
func (r *rig) leftKeys() (left []string, err error) {
	s, opened, err := bolt.Open(filepath.Join(r.Root, layout.Store), true)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if opened != (bolt.Opened{}) {
		return nil, fmt.Errorf("the store cannot be read: %+v", opened)
	}
	entries, _, err := s.List(context.Background(), "")
	for _, entry := range entries {
		kind := model.Parse(entry.Key).Kind
		if kind == model.KindTombstone {
			if t, err := store.Decode[model.Tombstone](entry); err == nil && time.Now().Before(t.Until) {
				continue
			}
		}
		if !slices.Contains(lastingKinds, kind) {
			left = append(left, "store key "+entry.Key+" "+string(entry.Value))
		}
	}
	return left, err
}

// leftNotes reads the statuses that serve had in memory, which it writes as it stops.
func (r *rig) leftNotes() error {
	text, err := os.ReadFile(filepath.Join(r.Root, notesFile))
	if err != nil {
		return err
	}
	r.t.Logf("%s has %d bytes", notesFile, len(text))
	var saved struct{ Notes map[string]json.RawMessage }
	err = json.Unmarshal(text, &saved)
	for key, note := range saved.Notes {
		if !slices.Contains(lastingKinds, model.Parse(key).Kind) {
			err = errors.Join(err, fmt.Errorf("left: a note on %s: %s", key, note))
		}
	}
	return err
}

func TestSoakSeesEachLeftoverAndLoss(t *testing.T) {
	r := newRig(t)
	sandbox.Eventually(t, r.leftovers)
	_, err := r.apply("", classes)
	r.Must(err)
	l := newActor(r.ctx, r, 1, 0).newLife(kinds...)
	l.up("leaked")
	r.Must(l.err)
	r.Write(filepath.Join(r.Root, layout.Quarantine, "stray"), "")
	r.Write(filepath.Join(r.Root, "store.db.new"), "")
	r.Launch(exec.Command("sleep", "1000"))
	want := func(err error, parts ...string) {
		t.Helper()
		for _, part := range parts {
			if err == nil || !strings.Contains(err.Error(), part) {
				t.Errorf("want %q in: %v", part, err)
			}
		}
	}
	want(r.leftovers(), "a mount at", "left: staging/", "left: workloads/", "left: volumes/dir/", "left: volumes/disk/", "quarantine/stray",
		"store.db.new", "journal records", "store key claims/", "left: attachment", "left: loop device", "driver's loop device",
		"driver's volume", "at the driver", "name:sleep")
	r.Must(r.stop())
	want(r.leftNotes(), "a note on")

	first := &l.handed["leaked"][0]
	r.Write(l.canary(*first), "overwritten")
	want(l.untouched(), "overwritten")
	first.mount++
	want(l.untouched(), "mounted anew")
}
