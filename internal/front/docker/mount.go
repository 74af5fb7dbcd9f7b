package docker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/layout"
)

const (
	// volumeName is that of the workload's one volume.
	volumeName = "data"
	// mountTimeout is how long a set-up may go on failing before the caller is told.
	mountTimeout = 15 * time.Second
	// firstLook is about the least time that a container takes to start.
	firstLook = 100 * time.Millisecond
)

// workload names what keeps a volume mounted on this node. The hash tells apart
// nodes and claims that read alike, and marks the workload as the plugin's.
func (p *plugin) workload(name string) api.Ref {
	readable := strings.NewReplacer("_", "-", ".", "-").Replace(strings.ToLower(name))
	return api.Ref{
		Kind: api.KindWorkload, Namespace: api.DefaultNamespace,
		Name: fmt.Sprintf("docker-%.32s-%.12s", readable, layout.Hash(p.node, name)),
	}
}

func (p *plugin) mount(call context.Context, r request) (answer, error) {
	if r.caller.pid == 0 {
		return answer{}, errors.New("belay is in a PID namespace from which it cannot see who uses a volume; run it with --pid=host")
	}
	ctx, cancel := context.WithTimeout(p.ctx, longCall)
	defer cancel()
	own := p.leases.begin(r.Name, r.ID, r.caller.dockerd())
	err := p.setUp(ctx, r.Name)
	if err == nil {
		err = p.promise(ctx, own)
	}
	p.leases.end(own, err == nil && call.Err() == nil)
	if err != nil {
		return answer{}, explainTimeout(err)
	}
	go p.lookForContainer(r.Name)
	return answer{Mountpoint: p.point(r.Name).path()}, nil
}

// promise grants the caller a volume that is set up, unless that is ReadWriteOncePod and
// another container has it.
func (p *plugin) promise(ctx context.Context, own *lease) error {
	if !p.leases.knowsAccess(own.Name) {
		asking, cancel := context.WithTimeout(ctx, catalogTimeout)
		defer cancel()
		// A volume that is mounted needs no store. The next Mount asks again.
		if claim, _ := find(asking, p.Client.Claims(), own.Name); claim != nil {
			p.leases.learnAccess(own.Name, slices.Contains(claim.Spec.AccessModes, api.ReadWriteOncePod))
		}
	}
	return p.turns.take(ctx, own.Name, func() error {
		containers, err := p.point(own.Name).containers(ctx)
		if err != nil {
			return err
		}
		err = p.leases.promise(own, containers)
		if err != nil && len(containers) == 0 {
			return fmt.Errorf("%w; %s", err, p.ifUnmountWasLost(own.Name))
		}
		return err
	})
}

func (p *plugin) ifUnmountWasLost(name string) string {
	return "if nothing uses it any more, run `belay delete workload " + p.workload(name).Name + "`"
}

// lookForContainer looks for a Mount's container sooner than the audit would, since a
// short-lived one would be gone by then.
func (p *plugin) lookForContainer(name string) {
	for pause := firstLook; pause < p.Audit/2; pause *= 2 {
		select {
		case <-p.ctx.Done():
			return
		case <-time.After(pause):
		}
		if !p.leases.has(name, promised) {
			return
		}
		_ = p.turns.take(p.ctx, name, func() error { return p.seeContainers(p.ctx, name) }) // the audit looks again
	}
}

// seeContainers records who has the volume. The caller must hold the volume's turn, so
// that no Mount is answered during the scan.
func (p *plugin) seeContainers(ctx context.Context, name string) error {
	containers, err := p.point(name).containers(ctx)
	p.leases.see(name, containers)
	return err
}

// setUp holds the volume's turn only for each step, so that no request waits for a driver.
// Its lease keeps a release from coming between the steps.
func (p *plugin) setUp(ctx context.Context, name string) error {
	show := func() error {
		ready, err := p.Client.Path(ctx, p.workload(name), volumeName)
		if err != nil {
			return err
		}
		return p.point(name).show(ready.Path)
	}
	showAtOnce := func() error {
		err := show()
		if refused(err, api.CodeNotReady) && !p.inherits(name) {
			// A dead mount is set up again only once no bind of it is left.
			_ = p.point(name).withdraw(ctx)
		}
		return err
	}
	// A volume that is mounted needs no store.
	if p.turns.take(ctx, name, showAtOnce) == nil {
		return nil
	}
	if err := p.declare(ctx, name); err != nil {
		return err
	}
	if err := await(ctx, p.Client.WaitReady, p.workload(name), mountTimeout); err != nil {
		return fmt.Errorf("it is not mounted: %w", err)
	}
	return p.turns.take(ctx, name, show)
}

func (p *plugin) declare(ctx context.Context, name string) error {
	switch claim, err := find(ctx, p.Client.Claims(), name); {
	case err != nil:
		return err
	case claim == nil:
		return errNoClaim
	case claim.Spec.Block:
		return errors.New("it is a raw block device, and a container's volume must be a filesystem; use `belay run -v`")
	}
	ref := p.workload(name)
	old, err := find(ctx, p.Client.Workloads(), ref.Name)
	if err != nil {
		return err
	}
	if old != nil && !old.Deleted.IsZero() {
		if err := await(ctx, p.Client.WaitGone, ref, mountTimeout); err != nil {
			return fmt.Errorf("its last mount is still being released: %w", err)
		}
	}
	_, err = p.Client.Apply(ctx, api.Objects{Workloads: []api.Workload{{
		Meta: api.Meta{Namespace: ref.Namespace, Name: ref.Name},
		Spec: api.WorkloadSpec{Node: p.node, Volumes: []api.WorkloadVolume{{Name: volumeName, Claim: name}}},
	}}}, client.ApplyOptions{})
	return err
}

// unmount never fails. Podman would go on counting the mount, and send no other.
func (p *plugin) unmount(_ context.Context, r request) (answer, error) {
	p.leases.drop(r.Name, r.ID)
	done := make(chan struct{})
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(p.ctx, longCall)
		defer cancel()
		// The audit tries again, and says why if it must.
		if p.turns.take(ctx, r.Name, func() error { return p.releaseIdle(ctx, r.Name) }) == nil {
			p.waitBriefly(p.workload(r.Name))
		}
	}()
	select {
	case <-done:
	case <-time.After(shortCall):
	}
	return answer{}, nil
}
