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

	"github.com/belay-storage/belay/internal/driver/base"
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

// Conditions returns, by handle, the condition of those volumes or, with no
// handle, of all. It changes nothing, and may overlap any call.
func (d Driver) Conditions(handles ...string) (map[string]Condition, error) {
	if err := base.CheckPool(d.Root); err != nil {
		return nil, err
	}
	files := loop.Files()
	attached := d.attached(files)
	if len(handles) == 0 {
		entries, err := os.ReadDir(d.pool())
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		handles = slices.Clone(attached)
		for _, entry := range entries {
			if handle, ok := strings.CutSuffix(strings.TrimSuffix(entry.Name(), noteSuffix), ".img"); ok {
				handles = append(handles, handle)
			}
		}
	}
	isFull := sync.OnceValue(func() bool { return full(d.pool()) })
	conditions := map[string]Condition{}
	for _, handle := range handles {
		if v, err := d.volumeReadOnly(handle); err == nil {
			conditions[handle] = v.condition(files, func() bool { return slices.Contains(attached, handle) && isFull() })
		}
	}
	return conditions, nil
}

// attached lists the handles whose images have devices, or had when they were removed.
func (d Driver) attached(files map[string]string) []string {
	var handles []string
	prefix := resolved(d.pool()) + "/"
	for _, file := range files {
		name, inPool := strings.CutPrefix(strings.TrimSuffix(file, loop.Deleted), prefix)
		if handle, isImage := strings.CutSuffix(name, ".img"); inPool && isImage {
			handles = append(handles, handle)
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
	if err := errors.Join(noteErr, deviceErr); err != nil {
		add("check-incomplete", "its condition is not known", err.Error())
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
