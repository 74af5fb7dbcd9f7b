package mounts

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Change is a mount that was added to the table or removed from it.
type Change struct {
	// Mount is, for one that was removed, as it was last seen.
	Mount   Mount
	Removed bool
}

// Watch follows the caller's table until ctx ends, and returns ctx.Err() or the
// fault that stopped it. It calls ready once, with the table from which the
// changes start, and then changed for each. Both run on the calling goroutine,
// and either may be nil. A slow callback loses nothing that lasts.
//
// A move is a removal and an addition. A change of options or propagation is
// not reported, a renamed mount point may be reported late or never, and a
// mount that comes and goes quickly may be missed.
//
// From Linux 6.15, with CAP_SYS_ADMIN, the cost of a change does not depend on
// the size of the table. Otherwise Watch reads the table after each burst of
// changes, for at most a fifth of the time, and cannot tell a mount from an
// identical one that replaced it between two reads. Idle, it uses no CPU.
func Watch(ctx context.Context, ready func(Table), changed func(Change)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w, err := newWatcher(ctx, ready, changed)
	if err == nil {
		defer w.close()
		// Whatever ends the fast path, polling can go on from what has been reported.
		err = w.followEvents()
		if ctx.Err() == nil {
			err = w.pollTable()
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("watch mounts: %w", err)
}

type watcher struct {
	ctx     context.Context
	ready   func(Table)
	changed func(Change)
	// known is what has been reported: by unique ID while following events, and
	// by Mount.ID while polling. It is nil until the watch is established.
	known map[uint64]Mount
	// cancelled is a pipe whose other end is written to when ctx ends.
	cancelled int
	close     func()
}

func newWatcher(ctx context.Context, ready func(Table), changed func(Change)) (*watcher, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _, _ = w.Write([]byte{0}) }) // fails only once the watch has ended
	return &watcher{ctx: ctx, ready: ready, changed: changed, cancelled: int(r.Fd()), close: func() {
		stop()
		w.Close()
		r.Close()
	}}, nil
}

func (w *watcher) followEvents() error {
	events, err := subscribe()
	if err != nil {
		return err
	}
	defer unix.Close(events)
	buf := make([]byte, eventBuffer)
	for err = w.relist(); err == nil; {
		err = w.wait(events, unix.POLLIN)
		if err == nil {
			err = w.takeEvents(events, buf)
		}
	}
	return err
}

func subscribe() (int, error) {
	ns, err := open(self.file("ns/mnt"), unix.O_RDONLY)
	if err != nil {
		return -1, err
	}
	defer unix.Close(ns)
	fd, err := unix.FanotifyInit(unix.FAN_REPORT_MNT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY)
	if err != nil {
		return -1, err
	}
	err = unix.FanotifyMark(fd, unix.FAN_MARK_ADD|unix.FAN_MARK_MNTNS, unix.FAN_MNT_ATTACH|unix.FAN_MNT_DETACH, ns, "")
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

const eventBuffer = 16 << 10

// readEvents returns the unique IDs of mounts that have changed, and whether the
// queue has overflowed. It decodes struct fanotify_event_metadata, each followed
// by a struct fanotify_event_info_mnt.
func readEvents(fd int, buf []byte) (ids []uint64, lost bool, err error) {
	const info, mountID, size = unix.FAN_EVENT_METADATA_LEN, unix.FAN_EVENT_METADATA_LEN + 8, unix.FAN_EVENT_METADATA_LEN + 16
	n, err := unix.Read(fd, buf)
	if err != nil {
		return nil, false, err
	}
	for rest := buf[:n]; len(rest) > 0; {
		event := rest[:binary.NativeEndian.Uint32(rest)]
		rest = rest[len(event):]
		switch {
		case binary.NativeEndian.Uint64(event[8:])&unix.FAN_Q_OVERFLOW != 0:
			lost = true
		case len(event) < size || event[info] != unix.FAN_EVENT_INFO_TYPE_MNT:
			return nil, false, errors.New("fanotify sent an event of unknown form")
		default:
			ids = append(ids, binary.NativeEndian.Uint64(event[mountID:]))
		}
	}
	return ids, lost, nil
}

func (w *watcher) takeEvents(fd int, buf []byte) error {
	ids, lost, err := readEvents(fd, buf)
	for i := 0; i < len(ids) && err == nil; i++ {
		err = w.refresh(ids[i])
	}
	if lost && err == nil {
		return w.relist()
	}
	return err
}

// refresh goes by the mount's present state and not by the event, so that one
// which a listing has overtaken does no harm.
func (w *watcher) refresh(id uint64) error {
	old, known := w.known[id]
	m, err := statmount(id)
	switch {
	case errors.Is(err, unix.ENOENT):
		if known {
			delete(w.known, id)
			w.report(Change{Mount: old, Removed: true})
		}
	case err != nil:
		return err
	case !known:
		w.known[id] = m
		w.report(Change{Mount: m})
	case !same(old, m):
		// The mounts beneath one that moved go with it, and raise no events.
		return w.relist()
	default:
		w.known[id] = m
	}
	return nil
}

func (w *watcher) relist() error {
	current, err := listmount()
	if err == nil {
		w.advance(current)
	}
	return err
}

func (w *watcher) pollTable() error {
	// The file notes changes from when it is opened, so none falls before the first read.
	fd, err := open(self.file("mountinfo"), unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if w.known != nil {
		w.known = byID(slices.Collect(maps.Values(w.known)))
	}
	for {
		start := time.Now()
		table, err := Read()
		if err != nil {
			return err
		}
		current := byID(table)
		rested := time.After(4 * time.Since(start))
		w.advance(current)
		if err := w.wait(fd, unix.POLLPRI); err != nil {
			return err
		}
		select {
		case <-rested:
		case <-w.ctx.Done():
			return w.ctx.Err()
		}
	}
}

func byID(t Table) map[uint64]Mount {
	index := make(map[uint64]Mount, len(t))
	for _, m := range t {
		index[uint64(m.ID)] = m
	}
	return index
}

// advance reports removals first, from the leaves up, so that a reused ID is
// free before it is added again.
func (w *watcher) advance(current map[uint64]Mount) {
	previous := w.known
	w.known = current
	if previous == nil {
		if w.ready != nil {
			w.ready(missingFrom(nil, current))
		}
		return
	}
	for _, m := range slices.Backward(missingFrom(current, previous)) {
		w.report(Change{Mount: m, Removed: true})
	}
	for _, m := range missingFrom(previous, current) {
		w.report(Change{Mount: m})
	}
}

// missingFrom returns the mounts of all that are not in some, shallowest first.
func missingFrom(some, all map[uint64]Mount) Table {
	type key struct {
		length int
		id     uint64
	}
	var keys []key
	for id, m := range all {
		if other, ok := some[id]; !ok || !same(m, other) {
			keys = append(keys, key{len(m.Path), id})
		}
	}
	slices.SortFunc(keys, func(a, b key) int { return cmp.Or(a.length-b.length, cmp.Compare(a.id, b.id)) })
	missing := make(Table, len(keys))
	for i, k := range keys {
		missing[i] = all[k.id]
	}
	return missing
}

// same tells a mount from another that has been given its ID.
func same(a, b Mount) bool {
	return a.Path == b.Path && a.Origin() == b.Origin() && a.Type == b.Type && a.Source == b.Source
}

func (w *watcher) report(c Change) {
	if w.changed != nil && w.ctx.Err() == nil {
		w.changed(c)
	}
}

func (w *watcher) wait(fd int, events int16) error {
	fds := []unix.PollFd{{Fd: int32(fd), Events: events}, {Fd: int32(w.cancelled), Events: unix.POLLIN}}
	for {
		if _, err := unix.Poll(fds, -1); !errors.Is(err, unix.EINTR) {
			return cmp.Or(w.ctx.Err(), os.NewSyscallError("poll", err))
		}
	}
}
