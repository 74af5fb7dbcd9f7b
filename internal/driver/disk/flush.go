package disk

import (
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/mounts"
)

// flush writes out each layer, and puts on record any write that has not reached
// the image. The path is where the volume may be mounted, or empty.
func (v Volume) flush(device *loop.Device, path string) {
	// The kernel reports a lost write only once, so a read-only user must not take that report
	// from a writer.
	if mounted, _ := mount.On(path); device.ReadOnly() || mounted != nil && mountedReadOnly(mounted.Options) {
		return
	}
	failure := errors.Join(syncFilesystem(path, device.Number, v.thin()), device.Sync())
	inPlace, err := device.Shows(v.Path)
	var why cause
	switch {
	case !inPlace && err == nil:
		why = causeDisplaced
	case v.thin() && full(v.pool()):
		// This counts even without a failure, since a loop device reports a short write as a whole
		// one.
		why = causeFull
	case outOfRoom(failure):
		why = causeFull
	case failure != nil:
		why = causeFailed
	default:
		return
	}
	v.amendNote(func(n *note) { n.Lost, n.Cause, n.Unchecked = time.Now(), why, true })
}

// mountedReadOnly looks at a mount's own options, since its filesystem turns
// read-only after an error.
func mountedReadOnly(options string) bool { return strings.HasPrefix(options+",", "ro,") }

// thin reports whether a write to the image may need room in the pool.
func (v Volume) thin() bool {
	var stat unix.Stat_t
	return unix.Lstat(v.Path, &stat) == nil && holes(stat) > 0
}

// Flush writes out a volume that is in use, and puts on record any write that has not
// reached the image. It must not overlap the volume's other calls.
func (d Driver) Flush(handle string) error {
	v, err := d.volume(handle)
	if err != nil {
		return err
	}
	device, err := v.findDevice()
	if device == nil {
		return err
	}
	v.flush(device, mountOf(device.Number))
	return device.Close()
}

// NoteStopped puts a loss on record for each thin volume whose filesystem has stopped taking
// writes, as ext4 does once one is lost. It asks no volume anything, so it cannot block on one.
func (d Driver) NoteStopped() {
	files := map[string]string{}
	for _, device := range stoppedDevices() {
		files[device] = loop.File(device)
	}
	if len(files) == 0 {
		return
	}
	pools, _ := pool.All(d.Root) // the next audit tries again
	for i, failure := range pool.ProbeAll(pools) {
		if failure != nil {
			continue
		}
		for _, handle := range attachedIn(pools[i], files) {
			if v, err := d.volume(handle); err == nil && v.thin() {
				v.noteStopped()
			}
		}
	}
}

func (v Volume) noteStopped() {
	why := causeFailed
	if full(v.pool()) {
		why = causeFull
	}
	v.amendNote(func(n *note) {
		if !n.Unchecked { // otherwise this loss is on record already
			n.Lost, n.Cause, n.Unchecked = time.Now(), why, true
		}
	})
}

// stoppedDevices lists the loop devices that are mounted writable, and whose filesystems are not.
func stoppedDevices() []string {
	table, _ := mounts.Read() // without it, a loss is found when the volume is next flushed
	var devices []string
	for _, m := range table {
		_, emergency := m.Option("emergency_ro")
		if strings.HasPrefix(m.Source, "/dev/loop") && !mountedReadOnly(m.Options) && (emergency || m.ReadOnly()) {
			devices = append(devices, m.Source)
		}
	}
	return devices
}
