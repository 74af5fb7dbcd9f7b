package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/mounts"
)

// Condition is what the pool shows of one volume.
type Condition struct {
	Image string
	// Thin is set if the volume's size is not reserved.
	Thin bool
	// LostWrites is when writes were last found not to have reached the image.
	LostWrites time.Time
	// Troubles has the most urgent first.
	Troubles []Trouble
}

// Trouble is something wrong with a volume. Its code is stable.
type Trouble struct{ Code, Message, Fix string }

func (t Trouble) String() string { return t.Message + "; " + t.Fix }

// Conditions returns, by handle, the condition of those volumes or, with no handle, of
// all in the pools that can be read. It changes nothing, and may overlap any call.
func (d Driver) Conditions(handles ...string) (map[string]Condition, error) {
	pools, err := pool.All(d.Root)
	if err != nil {
		return nil, err
	}
	conditions, asked := map[string]Condition{}, map[string][]string{}
	for _, handle := range handles {
		_, id := builtin.SplitHandle(handle)
		asked[id] = append(asked[id], handle)
	}
	pools = slices.DeleteFunc(pools, func(p pool.Pool) bool { return len(handles) > 0 && asked[p.ID] == nil })
	files := loop.Files()
	for i, failure := range pool.ProbeAll(pools) {
		p := pools[i]
		if failure == nil {
			failure = addConditions(conditions, p, asked[p.ID], files)
		}
		if failure == nil {
			continue
		}
		for _, handle := range asked[p.ID] {
			conditions[handle] = Condition{Troubles: []Trouble{unknownCondition(failure)}}
		}
	}
	return conditions, nil
}

func unknownCondition(err error) Trouble {
	return Trouble{"check-incomplete", "its condition is not known", err.Error()}
}

// addConditions adds those of one pool's volumes or, with no handle, of all of them.
func addConditions(conditions map[string]Condition, p pool.Pool, handles []string, files map[string]string) error {
	dir, attached := p.Dir(builtin.Disk), attachedIn(p, files)
	if len(handles) == 0 {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		handles = slices.Clone(attached)
		for _, entry := range entries {
			if name, ok := strings.CutSuffix(strings.TrimSuffix(entry.Name(), noteSuffix), ".img"); ok {
				handles = append(handles, p.Handle(name))
			}
		}
	}
	isFull := sync.OnceValue(func() bool { return full(dir) })
	for _, handle := range handles {
		if base.CheckHandle(builtin.Disk, handle) == nil {
			v := Volume{Pool: p, Name: handle, Path: p.Data(builtin.Disk, handle)}
			conditions[handle] = v.condition(files, func() bool { return slices.Contains(attached, handle) && isFull() })
		}
	}
	return nil
}

// attachedIn lists the handles whose images have devices, or had when they were removed.
func attachedIn(p pool.Pool, files map[string]string) []string {
	var handles []string
	prefix := resolved(p.Dir(builtin.Disk)) + "/"
	for _, file := range files {
		name, inPool := strings.CutPrefix(strings.TrimSuffix(file, loop.Deleted), prefix)
		if name, isImage := strings.CutSuffix(name, ".img"); inPool && isImage {
			handles = append(handles, p.Handle(name))
		}
	}
	return handles
}

func (v Volume) condition(files map[string]string, usedInFullPool func() bool) Condition {
	n, noteErr := v.readNote()
	c := Condition{Image: v.Path, Thin: n.Thin || v.thin(), LostWrites: n.Lost}
	add := func(code, message, fix string) { c.Troubles = append(c.Troubles, Trouble{code, message, fix}) }
	device, deviceErr := v.displacedDevice(files)
	if device != nil {
		c.Troubles = append(c.Troubles, v.displacement(device.Name(), mountOf(device.Number)))
		_ = device.Close()
	}
	if v.thin() && usedInFullPool() {
		add("pool-full", "the pool "+v.pool()+" is full, so this thin volume loses what is written to it",
			"free some room there, and restart the volume's workloads")
	}
	if !n.Lost.IsZero() {
		add("writes-lost", v.loss(n), "verify what was written last, then run "+v.repairCommand()+" to end this report")
	}
	if n.Damaged {
		add("volume-damaged", "its filesystem has errors that are not safe to repair unasked", "run "+v.repairCommand())
	}
	if n.NotGrown != "" {
		add("volume-not-grown", "its filesystem is smaller than its size, since it failed to grow when it was last mounted: "+n.NotGrown,
			"remove that cause, and it grows when it is next mounted")
	}
	if err := errors.Join(noteErr, deviceErr); err != nil {
		c.Troubles = append(c.Troubles, unknownCondition(err))
	}
	return c
}

// mountOf returns a place where a device's filesystem is mounted, if there is one.
func mountOf(device uint64) string {
	table, _ := mounts.Read() // without it, the advice is to copy the device
	for _, m := range table {
		if m.Device == device && m.Root == "/" {
			return m.Path
		}
	}
	return ""
}

func (v Volume) loss(n note) string {
	why := "its filesystem or the disk of the pool " + v.pool() + " failed, or that pool was full"
	switch n.Cause {
	case causeFull:
		why = "the pool " + v.pool() + " was full"
	case causeDisplaced:
		why = "its image " + v.Path + " was removed, replaced or moved while in use"
	}
	return fmt.Sprintf("writes made before %s may be lost, because %s", n.Lost.UTC().Format(time.RFC3339), why)
}
