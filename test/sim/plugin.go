package sim

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
)

var (
	errGone = errors.New("the driver is not running")
	errDead = errors.New("transport endpoint is not connected")
)

// plugin is a connection to a driver on a machine: a node's or, with a term, a
// controller's. It implements driver.Driver.
type plugin struct {
	world   *world
	machine *machine
	process *process
	kind    *kind
	term    *term
}

// call is what all of a driver's calls share. It runs check when belay makes
// the call, and do when the call takes effect.
func (d plugin) call(name string, v *volume, check func(), do func() error) (err error) {
	w := d.world
	if !w.pause(name, nil) {
		return errKilled
	}
	if d.machine.absent[d.kind.Name] {
		return errGone
	}
	if slices.Contains(d.process.calling, v) && (d.term == nil || d.term == w.store.leader) {
		w.violate(callOrder, "%s of %v on %s while another call is in flight", name, v, d.process.name)
	}
	d.process.calling = append(d.process.calling, v)
	defer func() { d.process.calling = without(d.process.calling, v) }()
	w.checkSynced(name)
	check()
	fate := w.fateOf(name, d.fates(name)...)
	if w.trace != nil {
		defer func() { w.say("%s: %s %v%v: %v", d.process.name, name, v, fate, err) }()
	}
	lives := w.pause("inside "+name, v) && (fate != stalls || w.stall(v))
	switch {
	case !lives && !d.kind.csi, fate == failsBefore:
		return errInjected
	case fate == lies:
		return nil
	case !lives, fate == landsLate:
		d.landLate(name, v, do)
		return errTimeout
	}
	err = do()
	switch {
	case err == nil && fate == failsAfter:
		return errInjected
	case err == nil && fate == forgets:
		return notFound(v)
	default:
		return err
	}
}

func (d plugin) fates(name string) []fate {
	switch {
	case !d.kind.csi:
		return []fate{failsBefore, failsAfter, stalls}
	case d.term != nil:
		return []fate{failsBefore, failsAfter, stalls, landsLate}
	case strings.HasPrefix(name, "Un"):
		return []fate{failsBefore, failsAfter, stalls, landsLate, lies, forgets}
	default:
		return []fate{failsBefore, failsAfter, stalls, landsLate, lies}
	}
}

// landLate lets a call go on after its caller has given up. A node's may land
// at any time, even after the call that undoes it.
func (d plugin) landLate(name string, v *volume, do func() error) {
	late := deferred{what: "a late " + name, do: func() { _ = do() }}
	if d.term == nil {
		late.machine = d.machine
	} else {
		d.settle(v)
		late.volume = v
	}
	d.world.postpone(late)
}

// operate makes a node's call at a point. A change that lands late is one
// behind belay's back.
func (d plugin) operate(name string, v *volume, p *point, check func(), do func() (*filesystem, error)) error {
	m, caller := d.machine, d.world.current
	return d.call(name, v, check, func() error {
		if p.mount != nil && p.mount.hung {
			return errTimeout
		}
		f, err := do()
		switch {
		case err != nil || p.mount == nil && f == nil || p.mount != nil && p.mount.filesystem == f:
		case !p.exists:
			return errors.New("no such directory")
		case d.world.current == caller:
			m.setMount(p, f)
		default:
			m.disturb(p, f)
		}
		return err
	})
}

func (d plugin) Stage(_ context.Context, request driver.MountRequest) error {
	if d.world.indiscreetDriver {
		return errors.New("cannot log in with " + request.Secrets["key"])
	}
	p := d.machine.atPath(request.StagingPath)
	return d.setUp("Stage", p, request, func(v *volume) (*filesystem, error) {
		f, err := d.open(v, request)
		if request.Volume.Block {
			return nil, err // a raw volume's stage mounts nothing
		}
		return f, err
	})
}

func (d plugin) Publish(_ context.Context, request driver.MountRequest) error {
	p := d.machine.atPath(request.TargetPath)
	return d.setUp("Publish", p, request, func(v *volume) (*filesystem, error) {
		if request.StagingPath == "" || request.Volume.Block {
			v.exists = v.exists || !strings.HasPrefix(v.handle, "pvc-")
			return d.open(v, request)
		}
		switch staged := d.machine.atPath(request.StagingPath).mount; {
		case staged == nil && d.kind.naive:
			return &filesystem{number: 1}, nil
		case staged == nil:
			return nil, errors.New("the volume is not staged")
		case staged.dead && !d.kind.naive:
			return nil, errDead
		default:
			return staged.filesystem, nil
		}
	})
}

func (d plugin) setUp(name string, p *point, request driver.MountRequest, mount func(*volume) (*filesystem, error)) error {
	v := d.world.backend.named(d.kind, request.Volume.Handle, d.machine)
	err := d.operate(name, v, p, func() {
		d.machine.checkSetUp(v, p, request)
		p.called = max(p.called, begun)
	}, func() (*filesystem, error) {
		for _, file := range request.Files {
			if file.Path == editionKey {
				p.edition = string(file.Data)
			}
		}
		switch {
		case p.mount == nil:
			return mount(v)
		case p.mount.dead && !d.kind.naive:
			return nil, errDead
		default:
			return p.mount.filesystem, nil
		}
	})
	if err == nil {
		p.called = done
	}
	return err
}

// open mounts a volume. For one that is attached it trusts the device number
// that it is given, as a real driver does.
func (d plugin) open(v *volume, request driver.MountRequest) (*filesystem, error) {
	m := d.machine
	if d.kind.Attaches && v.claim != nil {
		number, err := strconv.Atoi(request.AttachContext["device"])
		if err != nil || number >= len(m.devices) || !slices.Contains(m.devices[number].attached, m) {
			return nil, errors.New("no such device")
		}
		v = m.devices[number]
	}
	if !v.exists {
		return nil, notFound(v)
	}
	if f := m.showing(v, alive); f != nil {
		return f, nil
	}
	f := &filesystem{volume: v, raw: request.Volume.Block, number: uint64(1 + d.world.unique())}
	for _, option := range request.Volume.MountOptions {
		if quoted, ok := strings.CutPrefix(option, "context="); ok {
			f.label, _ = strconv.Unquote(quoted)
		}
	}
	return f, nil
}

func (d plugin) Unstage(_ context.Context, request driver.UnmountRequest) error {
	return d.tearDown("Unstage", request)
}

func (d plugin) Unpublish(_ context.Context, request driver.UnmountRequest) error {
	return d.tearDown("Unpublish", request)
}

func (d plugin) tearDown(name string, request driver.UnmountRequest) error {
	m, v := d.machine, d.world.backend.named(d.kind, request.Handle, d.machine)
	p := m.atPath(request.Path)
	err := d.operate(name, v, p, func() {
		m.checkTearDown(v, p, request)
		p.called = undoing
	}, func() (*filesystem, error) {
		if p.mount != nil && p.mount.dead && d.kind.stats {
			return nil, errDead
		}
		if v.claim == nil && (d.kind.Name != builtin.EmptyDir || !request.KeepData) && d.kind.local {
			v.exists = false
		}
		return nil, nil
	})
	if err == nil || driver.CodeOf(err) == driver.NotFound {
		p.called = undone
	}
	return err
}
