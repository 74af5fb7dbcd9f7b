package docker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// relistEvery is how many audits pass between listings of the claims, which cost a
// cluster's store one request for each claim.
const relistEvery = 10

var errLeased = inUse("a container may be about to start with it")

// releaseIdle is release, unless a container may be about to start. The caller must hold
// the volume's turn.
func (p *plugin) releaseIdle(ctx context.Context, name string) error {
	if p.leases.keeps(name) || p.inherits(name) {
		return errLeased
	}
	return p.release(ctx, name)
}

// inherits reports whether an earlier belay may have just handed the volume out.
func (p *plugin) inherits(name string) bool { return p.leases.inherited() && p.found[name] }

// release unmounts a volume, unless the kernel shows a user. The caller must hold the
// volume's turn.
func (p *plugin) release(ctx context.Context, name string) error {
	if err := p.point(name).withdraw(ctx); err != nil {
		return err
	}
	p.leases.forget(name)
	_, err := p.Client.Delete(ctx, p.workload(name))
	return err
}

// auditor releases the volumes whose Unmount never came.
type auditor struct {
	*plugin
	// said maps a volume to the failure that was last logged for it.
	said sync.Map
	// idle holds the volumes that had no user at their last look.
	idle sync.Map
}

func (p *plugin) keepAuditing() {
	a := auditor{plugin: p}
	ticker := time.NewTicker(p.Audit / 2)
	defer ticker.Stop()
	for round := 0; ; round++ {
		ctx, cancel := context.WithTimeout(p.ctx, longCall)
		a.audit(ctx)
		if round%relistEvery == 0 {
			p.relist(ctx)
		}
		cancel()
		select {
		case <-p.ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (a *auditor) audit(ctx context.Context) {
	names := openPoints(a.Root)
	workloads, _ := a.Client.Workloads().List(ctx, client.Query{Namespace: api.DefaultNamespace}) // the next audit asks again
	for _, w := range workloads.Items {
		if len(w.Spec.Volumes) == 1 && w.Deleted.IsZero() && w.Name == a.workload(w.Spec.Volumes[0].Claim).Name {
			names[w.Spec.Volumes[0].Claim] = true
		}
	}
	a.idle.Range(func(name, _ any) bool {
		if !names[name.(string)] {
			a.idle.Delete(name)
		}
		return true
	})
	// Side by side, they share one scan of the namespaces, and none waits for another.
	for name := range names {
		done, _ := a.turns.try(name)
		if done != nil {
			go func() {
				defer done()
				a.look(name)
			}()
		}
	}
}

func (a *auditor) look(name string) {
	ctx, cancel := context.WithTimeout(a.ctx, longCall)
	defer cancel()
	err := a.releaseStillIdle(ctx, name)
	if err == nil || errors.As(err, new(inUse)) || a.ctx.Err() != nil {
		a.said.Delete(name)
		return
	}
	before, _ := a.said.Swap(name, err.Error())
	if before != err.Error() {
		a.Log.Warn("a Docker volume is kept", "volume", name, "error", explainTimeout(err))
	}
}

// releaseStillIdle releases a volume once two checks in a row have found no user. Podman
// restarts a container without an Unmount or a Mount, and one check could fall between its
// runs.
func (a *auditor) releaseStillIdle(ctx context.Context, name string) error {
	if a.leases.has(name, promised) {
		a.revokeIfDeleted(ctx, name)
		if err := a.seeContainers(ctx, name); err != nil {
			return err
		}
	}
	if _, err := a.point(name).unused(ctx); err != nil {
		a.idle.Delete(name)
		return err
	}
	_, before := a.idle.Swap(name, true)
	switch {
	case a.leases.keeps(name) || a.leases.inherited():
		return errLeased
	case !before:
		a.Log.Debug("no container has a Docker volume", "volume", name)
		return errLeased
	default:
		return a.release(ctx, name)
	}
}

// revokeIfDeleted ends a volume's leases if the operator has deleted its workload, which
// is how to say that no Unmount will come. The caller must hold the volume's turn.
func (a *auditor) revokeIfDeleted(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	w, err := find(ctx, a.Client.Workloads(), a.workload(name).Name)
	if err == nil && (w == nil || !w.Deleted.IsZero()) {
		a.leases.revoke(name)
	}
}
