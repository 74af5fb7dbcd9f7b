package member

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/driver/remote"
	"github.com/belay-storage/belay/internal/store/etcd"
)

func (m *Member) stayConnected() {
	var said string
	for pause := firstReconnect; ; pause = min(2*pause, lastReconnect) {
		began := time.Now()
		err := m.session()
		if errors.As(err, new(joinRefused)) {
			m.Stop(err)
		}
		if m.Ctx.Err() != nil {
			m.guard.set(access{context.Cause(m.Ctx), context.Cause(m.Ctx)})
			return
		}
		if time.Since(began) > 10*lastReconnect {
			pause, said = firstReconnect, ""
		}
		if err.Error() != said && m.serving {
			said = err.Error()
			m.Log.Warn("cut off from the store; mounts stay as they are", "error", err)
		}
		m.setAccess(err)
		select {
		case <-m.Ctx.Done():
		case <-m.again:
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

// setAccess tells the node and the API why the store cannot be used, if it cannot.
func (m *Member) setAccess(err error) {
	switch {
	case err == nil:
		m.guard.set(access{})
		return
	case errors.Is(err, errRestored):
		m.guard.set(access{writes: err})
	default:
		m.guard.set(access{err, err})
	}
	m.Loop.Do(func() {
		m.Node.Lose(err.Error())
		m.startStandby()
	})
	m.Service.Changed("")
}

func (m *Member) session() error {
	if err := m.join(m.Ctx); err != nil {
		return err
	}
	if err := m.relistAfterStandby(); err != nil {
		return err
	}
	presence, err := m.client.Enter(m.Ctx, m.Identity.Node, m.Identity.Root, m.options.Lease)
	if errors.Is(err, etcd.ErrNameTaken) {
		return joinRefused{fmt.Errorf("node %s: %w; choose another --node", m.Identity.Node, err)}
	} else if err != nil {
		return err
	}
	defer m.leave(presence)
	if m.upgrading() {
		if err := m.announceVersion(m.Ctx, true); err != nil {
			return err
		}
	}

	ctx, end := context.WithCancelCause(m.Ctx)
	var work sync.WaitGroup
	defer work.Wait()
	defer end(nil)
	work.Go(func() {
		for ctx.Err() == nil {
			select {
			case revision := <-presence.Renewals():
				m.Loop.Do(func() { m.see(revision) })
			case <-presence.Done():
				end(presence.Err())
			case <-ctx.Done():
			}
		}
	})
	begin := sync.OnceFunc(func() {
		// Notes change only in the loop, so none falls between these two.
		m.Loop.Do(func() { m.publisher.Store(presence.Publish(ctx, m.Board, worthPublishing)) })
		m.Log.Info("in touch with the store", "cluster", m.Identity.Cluster)
		m.setAccess(nil)
		work.Go(func() { end(presence.Answer(ctx, remote.Handler(m.Identity.Node, m.localDriver))) })
		work.Go(func() { end(m.watchCluster(ctx)) })
		work.Go(func() { end(m.watchOffers(ctx)) })
		work.Go(func() { m.watchFullness(ctx) })
		work.Go(func() { end(m.campaign(ctx, presence)) })
	})
	end(m.client.Store().Watch(ctx, store.Watch{Prefix: model.NodePrefix(m.Identity.Node)}, func(batch store.Batch) {
		var restored bool
		m.Loop.Do(func() {
			m.stopStandby()
			m.HearAsNode(batch)
			restored = m.Node.StoreIsOlder()
			if !restored {
				m.see(batch.Revision)
			}
		})
		if restored {
			end(m.pause(ctx))
		} else {
			begin()
		}
		m.Wake(batch)
	}))
	return context.Cause(ctx)
}

// leave gives up the node's presence, and with it any leadership.
func (m *Member) leave(presence *etcd.Presence) {
	m.publisher.Store(nil)
	if errors.Is(context.Cause(m.Ctx), context.Canceled) {
		ctx, cancel := context.WithTimeout(context.Background(), partingLimit)
		defer cancel()
		if err := cluster.Stop(ctx, m.client.Store(), m.Identity.Node); err != nil {
			m.Log.Warn("the cluster was not told that this stop is no crash", "error", err)
		}
	}
	_ = presence.Close() // failing that, the lease runs out
}

func (m *Member) localDriver(name string) (found driver.Driver) {
	m.Loop.Do(func() {
		if traits, _ := builtin.Lookup(name); traits.NodeLocal {
			found = records.Keep(name, m.Connected[name].Driver, m.Helper.Records())
		}
	})
	return found
}

// worthPublishing leaves out the notes that say no more than their objects do.
func worthPublishing(key string, note model.Note) bool {
	switch model.Parse(key).Kind {
	case model.KindAssignment, api.KindSecret, api.KindConfigMap:
		return true
	case api.KindVolume:
		return note.Reason != ""
	default:
		return note.Reason != "" || note.Growth != nil || len(note.Volumes)+len(note.UsedBy)+len(note.Pools)+len(note.Ungrown) > 0
	}
}
