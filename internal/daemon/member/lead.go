package member

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/belay-storage/belay/internal/core/controller"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/driver/remote"
	"github.com/belay-storage/belay/internal/store/etcd"
)

// campaign has the node lead whenever it is eligible and elected.
func (m *Member) campaign(ctx context.Context, presence *etcd.Presence) error {
	// A single command leads only once it waits for a controller's work. It may be
	// `belay cluster restored`, and no controller should act before that is done.
	select {
	case <-m.needed:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		running, stepDown := context.WithCancel(ctx)
		m.Loop.Await(ctx, func() bool {
			if m.eligible() {
				m.stepDown = stepDown
			}
			return m.stepDown != nil
		})
		leadership, err := presence.Campaign(running)
		if err == nil {
			m.Log.Info("this node is now the controller")
			cause := m.lead(running, leadership)
			m.Log.Info("this node is no longer the controller", "cause", cause)
			// Resigning is what keeps this leadership's writes from landing in the next.
			err = leadership.Resign()
		} else if running.Err() != nil {
			err = nil
		}
		stepDown()
		m.Loop.Do(func() { m.stepDown = nil })
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// lead runs a controller for one leadership, and returns what ended that.
func (m *Member) lead(ctx context.Context, leadership *etcd.Leadership) error {
	ctx, end := context.WithCancelCause(ctx)
	config := controller.Config{Store: m.keyring.ForUse(leadership.Store()), Resign: end, Elected: true, Remote: remote.Drivers(leadership.Call)}
	if m.options.FenceCommand != "" {
		config.Fencer = controller.Fencer{After: m.options.FenceAfter, PowerOff: m.powerOff}
	}
	var controller *controller.Controller
	begun := make(chan struct{})
	upgrade := &upgrader{Member: m, store: leadership.Store(), changed: newSignal()}
	var work sync.WaitGroup
	work.Go(func() { upgrade.run(ctx) })
	work.Go(func() { m.trimHistory(ctx) })
	work.Go(func() {
		end(config.Store.Watch(ctx, store.Watch{}, func(batch store.Batch) {
			if err := upgrade.hear(batch); err != nil {
				end(err)
				return
			}
			if controller == nil {
				controller = m.NewController(config, batch)
				batch.Entries = nil // a copy of the whole store, which the first plans need not keep in memory
				// If the controller learned this later, it would plan the objects of silent nodes twice.
				if present, err := m.client.Present(ctx); err == nil {
					controller.SetPresent(present)
				}
				m.Loop.Do(func() { m.StartController(controller) })
				m.leading.Store(true)
				close(begun)
			} else {
				m.Loop.Do(func() {
					m.see(batch.Revision)
					controller.Hear(batch)
				})
			}
			m.Wake(batch)
		}))
	})
	changed := newSignal()
	work.Go(func() {
		end(m.client.WatchPresence(ctx, func(string, bool) {
			changed.send()
			upgrade.changed.send()
		}))
	})
	select {
	case <-begun:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		select {
		case <-changed:
			if present, err := m.client.Present(ctx); err != nil {
				end(err)
			} else {
				m.Loop.Do(func() { controller.SetPresent(present) })
			}
		case <-leadership.Done():
			end(fmt.Errorf("node %s lost its leadership", m.Identity.Node))
		case <-ctx.Done():
		}
	}
	work.Wait()
	m.leading.Store(false)
	m.Loop.Do(func() {
		m.StopController()
		m.Board.Retain(func(key string) bool {
			return model.Parse(key).Kind == model.KindAssignment || isNodesOwn(key)
		})
	})
	return context.Cause(ctx)
}

// isNodesOwn reports whether a note is about the node that writes it, and no object.
func isNodesOwn(key string) bool {
	return strings.HasPrefix(key, offersPrefix) || strings.HasPrefix(key, model.PoolsPrefix) || strings.HasPrefix(key, model.UngrownPrefix)
}
