package points

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/linux/fsuuid"
	"github.com/belay-storage/belay/mounts"
)

// pinned is an open descriptor of what is at a point, so that every check is made on the
// same mount.
type pinned struct {
	fd      int
	path    string
	mount   mounts.Mount
	mounted bool
}

func pin(path string) (*pinned, error) {
	fd, err := openPath(path)
	if err != nil {
		return nil, err
	}
	m, mounted, err := mounts.Of(fd)
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &pinned{fd, path, m, mounted}, nil
}

func (p *pinned) close() { unix.Close(p.fd) }

// probeFD returns a descriptor through which to ask the filesystem. If that has a server,
// the descriptor is of a detached copy of the mount, so that a call which never returns
// does not block the unmount.
func (p *pinned) probeFD() (int, error) {
	if !onDisk(p.mount.Device) && p.mount.Type != "tmpfs" {
		if fd, err := unix.OpenTree(p.fd, "", unix.AT_EMPTY_PATH|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC); err == nil {
			return fd, nil
		}
	}
	return unix.FcntlInt(uintptr(p.fd), unix.F_DUPFD_CLOEXEC, 0)
}

type probeKey struct {
	mount  int
	device uint64
}

// probe is one question to a filesystem. Its results are set when done closes.
type probe struct {
	done     chan struct{}
	deadline time.Time
	answer
}

type answer struct {
	health node.Health
	detail string
	uuid   string
}

// ask finds out whether a mount answers. While a probe is outstanding, later callers share
// it and its deadline. The probe keeps the filesystem open, so its key cannot pass to
// another mount.
func (h *Host) ask(ctx context.Context, p *pinned) (answer, error) {
	key := probeKey{p.mount.ID, p.mount.Device}
	h.mu.Lock()
	question := h.probes[key]
	if question == nil {
		fd, err := p.probeFD()
		if err != nil {
			h.mu.Unlock()
			return answer{}, err
		}
		question = &probe{done: make(chan struct{}), deadline: time.Now().Add(h.probeTimeout)}
		h.probes[key] = question
		go func() {
			question.answer = askMount(fd, p.mount)
			h.mu.Lock()
			delete(h.probes, key)
			h.mu.Unlock()
			unix.Close(fd)
			close(question.done)
		}()
	}
	h.mu.Unlock()
	select {
	case <-question.done:
		return question.answer, nil
	case <-time.After(time.Until(question.deadline)):
		return answer{health: node.Hung, detail: "does not answer; check its server or device"}, nil
	case <-ctx.Done():
		return answer{}, ctx.Err()
	}
}

func askMount(fd int, m mounts.Mount) answer {
	var stat unix.Statx_t
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &stat)
	}
	if err == nil && m.Type == "ext4" {
		// An ext4 that has shut down still answers stat.
		if _, attrErr := unix.Getxattr(byDescriptor(fd), "user.belay", nil); errors.Is(attrErr, unix.EIO) {
			err = attrErr
		}
	}
	var id string
	if err == nil && onDisk(m.Device) && m.Type != "fuseblk" {
		id, err = fsuuid.Of(fd, m.Type)
	}
	switch {
	case errors.Is(err, unix.ENOTCONN), errors.Is(err, unix.ECONNABORTED), errors.Is(err, unix.ESTALE), errors.Is(err, unix.EIO):
		return answer{health: node.Dead, detail: "is dead: " + err.Error()}
	case errors.Is(err, unix.ETIMEDOUT), errors.Is(err, unix.EHOSTDOWN), errors.Is(err, unix.EHOSTUNREACH):
		return answer{health: node.Hung, detail: "does not answer: " + err.Error()}
	default:
		// A refusal, as from a server that squashes root, is an answer too.
		return answer{uuid: id}
	}
}

// Probe implements node.Host.
func (h *Host) Probe(ctx context.Context, expect node.Expectation) (node.Sighting, error) {
	p, sighting, err := h.examine(ctx, expect)
	if p == nil {
		return sighting, err
	}
	defer p.close()
	for _, subPath := range expect.SubPaths {
		bind, mounted, err := mounts.At(expect.Point.SubPath(h.root, subPath))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return node.Sighting{}, err
		}
		switch {
		case !mounted:
			sighting.Health, sighting.Detail = node.Unmounted, fmt.Sprintf("subPath %s is not mounted", subPath)
		case expect.ReadOnly && !bind.ReadOnly():
			sighting.Health, sighting.Detail = node.Wrong, fmt.Sprintf("subPath %s is writable, but must be read-only", subPath)
		}
	}
	return sighting, nil
}

// find pins what a driver has put at a point, and is nil if that is nothing.
func (h *Host) find(expect node.Expectation) (*pinned, error) {
	path := expect.Point.Mount(h.root)
	p, err := pinVolume(path, expect.Block)
	if p != nil || err != nil || expect.Point.Target != "" {
		return p, err
	}
	below, err := names(path)
	if errors.Is(err, unix.ENOTDIR) {
		return nil, nil
	}
	for _, name := range below {
		if p, err := pinVolume(filepath.Join(path, name), expect.Block); p != nil || err != nil {
			return p, err
		}
	}
	return nil, err
}

func pinVolume(path string, block bool) (*pinned, error) {
	p, err := pin(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil, nil
	}
	if err != nil || p.mounted {
		return p, err
	}
	if block {
		if _, ok := rawVolumeAt(path); ok {
			return p, nil
		}
	}
	p.close()
	return nil, nil
}

// examine checks what is at a point. If that is the volume, it also returns it open, and
// the caller must close it.
func (h *Host) examine(ctx context.Context, expect node.Expectation) (*pinned, node.Sighting, error) {
	p, err := h.find(expect)
	if err != nil {
		return nil, node.Sighting{}, err
	}
	if p == nil {
		return nil, node.Sighting{Health: node.Unmounted, Detail: "nothing is mounted at " + expect.Point.Mount(h.root)}, nil
	}
	sighting, err := h.judge(ctx, p, expect)
	if sighting.Health != node.Healthy {
		sighting.Detail = p.path + " " + sighting.Detail
	}
	if err == nil && sighting.Health != node.Hung && sighting.Health != node.Dead {
		sighting, err = h.checkPlace(p, expect, sighting)
	}
	if err != nil || sighting.Health != node.Healthy && sighting.Health != node.TurnedReadOnly {
		p.close()
		return nil, sighting, err
	}
	return p, sighting, nil
}

// judge decides whether a mount is the expected volume, and works. The detail continues a
// sentence that starts with the mount's path.
func (h *Host) judge(ctx context.Context, p *pinned, expect node.Expectation) (node.Sighting, error) {
	home, err := h.locate()
	if err != nil {
		return node.Sighting{}, err
	}
	seen := node.Sighting{Filesystem: filesystemOf(p.mount)}
	verdict := func(health node.Health, detail string) (node.Sighting, error) {
		seen.Health, seen.Detail = health, detail
		return seen, nil
	}
	if p.mounted {
		reply, err := h.ask(ctx, p)
		if err != nil {
			return node.Sighting{}, err
		}
		if reply.health != node.Healthy {
			return verdict(reply.health, reply.detail)
		}
		seen.UUID = reply.uuid
	}
	// After an error, a recent ext4 shows this option instead of making its superblock
	// read-only.
	_, emergency := p.mount.Option("emergency_ro")
	readOnly := p.mount.ReadOnly() || emergency
	stuck := readOnly
	if raw, ok := p.raw(expect.Block); ok {
		seen.Filesystem, seen.UUID = raw, ""
		stuck = attribute(raw.Device, "ro") == "1"
		readOnly = stuck // a read-only mount of its node does not stop writes to a device
	}
	isTarget, raw := expect.Point.Target != "", seen.Filesystem.Raw
	switch {
	case expect.Block && isTarget && !raw:
		return verdict(node.Wrong, "is not a block device")
	case raw && removed(seen.Filesystem.Device):
		return verdict(node.Dead, "is a device that has been removed")
	case !raw && home.holds(p.mount.Origin()):
		return verdict(node.Wrong, "is a bind of one of belay's own directories, where the driver has mounted no volume")
	case isStandIn(p.mount):
		return verdict(node.Wrong, "is an empty stand-in, left by a teardown that was cut off")
	case p.mount.Deleted:
		return verdict(node.Wrong, "is a mount of "+p.mount.Root+", which has been deleted")
	case expect.UUID != "" && seen.UUID != "" && seen.UUID != expect.UUID:
		return verdict(node.Wrong, fmt.Sprintf("holds the filesystem with UUID %s, but the volume's is %s", seen.UUID, expect.UUID))
	case expect.Filesystem != node.Filesystem{} && seen.Filesystem != expect.Filesystem:
		return verdict(node.Wrong, "no longer shows the filesystem or device that was verified there")
	case expect.ReadOnly && isTarget && !readOnly:
		return verdict(node.Wrong, "is writable, but must be read-only")
	case !expect.ReadOnly && stuck:
		return verdict(node.TurnedReadOnly, "is read-only, but should be writable; look for errors in the kernel's log")
	default:
		return seen, nil
	}
}

// raw describes the block device that is bound, made or linked at the point.
func (p *pinned) raw(wanted bool) (node.Filesystem, bool) {
	if !wanted {
		return node.Filesystem{}, false
	}
	if !p.mounted {
		return rawVolumeAt(p.path)
	}
	stat, err := cachedStat(p.fd)
	if err != nil {
		return node.Filesystem{}, false
	}
	return rawVolume(&stat)
}

// CheckHealth asks a mount, open as fd, whether it works. The detail continues a sentence
// that starts with the mount's path. It blocks for as long as the mount is hung.
func CheckHealth(fd int, m mounts.Mount) (health node.Health, detail string) {
	reply := askMount(fd, m)
	return reply.health, reply.detail
}
