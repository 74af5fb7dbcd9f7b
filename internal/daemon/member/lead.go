package member

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/controller"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/driver/remote"
	"github.com/belay-storage/belay/internal/store/etcd"
)

// offersPrefix is above each node's note of the controller services that it has.
const offersPrefix = "controllers/"

// offer tells the other nodes which drivers' controller services this one has.
// It runs in the loop.
func (m *Member) offer() {
	var note model.Note
	for _, name := range m.offered() {
		note.UsedBy = append(note.UsedBy, api.Ref{Kind: api.KindDriver, Name: name})
	}
	m.Board.Set(offersPrefix+m.Identity.Node, note, time.Now())
	m.reconsider()
}

func (m *Member) offered() []string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(m.Connected)) {
		_, builtIn := builtin.Lookup(name)
		if info := m.Connected[name].Info; !builtIn && (info.Provisions || info.Attaches) {
			names = append(names, name)
		}
	}
	return names
}

// eligible reports whether no other node has all of this one's controller
// services and more.
func (m *Member) eligible() bool {
	own := m.offered()
	for _, theirs := range m.offers {
		if len(theirs) > len(own) && !slices.ContainsFunc(own, func(name string) bool { return !slices.Contains(theirs, name) }) {
			return false
		}
	}
	return m.offers != nil
}

func (m *Member) reconsider() {
	if m.stepDown != nil && !m.eligible() {
		m.stepDown()
	}
}

func (m *Member) watchOffers(ctx context.Context) error {
	defer m.Loop.Do(func() { m.offers = nil })
	return m.client.Notes().Watch(ctx, store.Watch{Prefix: offersPrefix}, func(batch store.Batch) {
		m.Loop.Do(func() {
			if batch.Reset {
				m.offers = map[string][]string{}
			}
			for _, entry := range batch.Entries {
				delete(m.offers, entry.Key)
				if note, _ := store.Decode[model.Note](entry); note != nil && entry.Key != offersPrefix+m.Identity.Node {
					for _, ref := range note.UsedBy {
						m.offers[entry.Key] = append(m.offers[entry.Key], ref.Name)
					}
				}
			}
			m.reconsider()
		})
	})
}

// campaign has the node lead whenever it is eligible and elected.
func (m *Member) campaign(ctx context.Context, presence *etcd.Presence) error {
	// A single command leads only once it waits for a controller's work. It may be
	// `belay cluster restored`, and no controller should act before that is done.
	select {
	case <-m.needed:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		term, stepDown := context.WithCancel(ctx)
		m.Loop.Await(ctx, func() bool {
			if m.eligible() {
				m.stepDown = stepDown
			}
			return m.stepDown != nil
		})
		leadership, err := presence.Campaign(term)
		if err == nil {
			m.Log.Info("this node is now the controller")
			m.Log.Info("this node is no longer the controller", "cause", m.lead(term, leadership))
			// Resigning is what keeps this term's writes from landing in the next.
			err = leadership.Resign()
		} else if term.Err() != nil {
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

// lead runs a controller for one term, and returns what ended that.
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
	work.Go(func() {
		end(config.Store.Watch(ctx, store.Watch{}, func(batch store.Batch) {
			if err := upgrade.hear(batch); err != nil {
				end(err)
				return
			}
			if controller == nil {
				controller = m.NewController(config, batch)
				batch.Entries = nil // a copy of the whole store, which the first plans need not keep in memory
				// Told later, the controller would plan all that is on silent nodes twice.
				if present, err := m.client.Present(ctx); err == nil {
					controller.SetPresent(present)
				}
				m.Loop.Do(func() { m.Controller = m.Begin(controller) })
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
		if controller != nil {
			controller.Stop()
		}
		m.Controller = nil
		m.Board.Retain(func(key string) bool {
			return model.Parse(key).Kind == model.KindAssignment || strings.HasPrefix(key, offersPrefix)
		})
	})
	return context.Cause(ctx)
}
