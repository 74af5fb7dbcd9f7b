package recovery

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

// discarded is a volume that is destroyed, undeleted, destroyed again and then emptied.
type discarded struct {
	*rig
	// emptying is set once the user has asked for the data to go for good.
	emptying bool
}

func newDiscarded(t *testing.T) *discarded {
	d := &discarded{rig: newRig(t)}
	d.serve()
	d.Must(d.up(claim("db", api.ClassDir)))
	d.Write(d.glob("volumes/dir/pvc-*")[0]+"/canary", "rows")
	d.server.Stop()
	return d
}

func (d *discarded) destroy() error {
	refs, err := d.api.DestroyVolume(d.ctx, "", "db")
	if err != nil {
		return err
	}
	return d.gone(refs...)
}

func (d *discarded) undelete() error {
	if _, err := d.api.UndeleteVolume(d.ctx, "", "db", ""); err != nil {
		return err
	}
	return d.ready(claimRef("db"))
}

func (d *discarded) empty() error {
	d.emptying = true
	_, err := d.api.DestroyVolumeNow(d.ctx, "", "db")
	return err
}

func (d *discarded) run() error {
	for _, step := range []func() error{d.destroy, d.undelete, d.destroy, d.empty} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (d *discarded) copies() []string {
	return slices.Concat(d.glob("volumes/dir/pvc-*/canary"), d.glob("volumes/dir/.belay-trash/*/data/canary"))
}

// recover wants the data whole and in one place, from where it can be used or else is emptied.
func (d *discarded) recover() {
	if copies := d.copies(); len(copies) > 1 || len(copies) == 0 && !d.emptying {
		d.t.Fatalf("after the kill, the data is at %q", copies)
	}
	d.serve("--audit=20ms")
	var entries, volumes int
	sandbox.Eventually(d.t, func() error {
		listed, err := d.api.Volumes().List(d.ctx, client.Query{})
		if err != nil || slices.ContainsFunc(listed.Items, func(v api.Volume) bool { return v.Status.State != api.StateBound }) {
			return fmt.Errorf("unfinished: %+v (%w)", listed.Items, err)
		}
		trash, err := d.api.Trash().List(d.ctx, client.Query{})
		entries, volumes = len(trash.Items), len(listed.Items)
		return err
	})
	if entries+volumes > 1 || entries+volumes == 0 && !d.emptying {
		d.t.Fatalf("%d volumes, and %d in the trash", volumes, entries)
	}
	if entries == 1 {
		d.Must(d.undelete())
	}
	if entries+volumes == 1 {
		d.WantFile(d.glob("volumes/dir/pvc-*")[0]+"/canary", "rows")
		d.Must(d.destroy())
		d.Must(d.empty())
	}
	sandbox.Eventually(d.t, func() error {
		if left := d.glob("volumes/*/*"); len(left) > 0 {
			return fmt.Errorf("left: %q", left)
		}
		return nil
	})
}

func TestKillAroundEverySyncOfTheTrash(t *testing.T) {
	t.Parallel()
	for _, point := range []string{"store.before", "store.after"} {
		t.Run(point, func(t *testing.T) {
			sweep(t, func(t *testing.T, fault string) harness.Result {
				d := newDiscarded(t)
				// At any point, each new helper would die at the same step, and the story never end.
				d.serve(strings.Replace(fault, "any", point, 1))
				t.Log(d.run())
				result := d.server.Kill()
				d.recover()
				return result
			}, point)
		})
	}
}

// These steps are the helper's. It dies there, and the rest of belay is killed after it.
func TestKillAtEveryStepInTheTrash(t *testing.T) {
	t.Parallel()
	type steps = []func(*discarded) error
	destroy, undelete, empty := (*discarded).destroy, (*discarded).undelete, (*discarded).empty
	for point, story := range map[string]steps{
		"trash.made": {destroy}, "trash.prepared": {destroy}, "trash.moved": {destroy},
		"trash.restoring": {destroy, undelete}, "trash.restored": {destroy, undelete},
		"trash.condemned": {destroy, empty}, "trash.removed": {destroy, empty},
	} {
		t.Run(point, func(t *testing.T) {
			t.Parallel()
			d := newDiscarded(t)
			d.serve("BELAY_FAULT="+point+":1", "--log-level=debug")
			for _, step := range story[:len(story)-1] {
				d.Must(step(d))
			}
			ended := make(chan error, 1)
			go func() { ended <- story[len(story)-1](d) }()
			const died = "the helper process died"
			if point == "trash.condemned" || point == "trash.removed" {
				if err := <-ended; err == nil || !strings.Contains(err.Error(), died) {
					t.Fatalf("the helper was not killed: %v", err)
				}
				if list, err := d.api.Trash().List(d.ctx, client.Query{}); err != nil || len(list.Items) > 0 {
					t.Fatalf("still offered: %+v (%v)", list.Items, err)
				}
				d.server.Kill()
			} else {
				d.server.Await(died)
				d.server.Kill()
				<-ended
			}
			d.recover()
		})
	}
}

func (r *rig) emptyTrash() error {
	trash, err := r.api.Trash().List(r.ctx, client.Query{})
	for _, entry := range trash.Items {
		if _, err := r.api.DestroyVolumeNow(r.ctx, entry.Namespace, entry.UID); err != nil {
			return err
		}
	}
	return err
}
