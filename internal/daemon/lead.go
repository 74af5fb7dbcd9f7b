package daemon

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/controller"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/etcd"
)

// offersPrefix is above each node's note of the controller services that it has.
const offersPrefix = "controllers/"

// offer tells the other nodes which drivers' controller services this one has.
// It runs in the loop.
func (m *member) offer() {
	var note model.Note
	for _, name := range m.offered() {
		note.UsedBy = append(note.UsedBy, api.Ref{Kind: api.KindDriver, Name: name})
	}
	m.board.Set(offersPrefix+m.identity.Node, note, time.Now())
	m.reconsider()
}

func (m *member) offered() []string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(m.drivers)) {
		if info := m.drivers[name].Info; !isBuiltIn(name) && (info.Provisions || info.Attaches) {
			names = append(names, name)
		}
	}
	return names
}

// eligible reports whether no other node has all of this one's controller
// services and more.
func (m *member) eligible() bool {
	own := m.offered()
	for _, theirs := range m.rivals {
		if len(theirs) > len(own) && !slices.ContainsFunc(own, func(name string) bool { return !slices.Contains(theirs, name) }) {
			return false
		}
	}
	return m.rivals != nil
}

func (m *member) reconsider() {
	if m.stepDown != nil && !m.eligible() {
		m.stepDown()
	}
}

func (m *member) watchRivals(ctx context.Context) error {
	defer m.loop.Do(func() { m.rivals = nil })
	return m.client.Notes().Watch(ctx, store.Watch{Prefix: offersPrefix}, func(batch store.Batch) {
		m.loop.Do(func() {
			if batch.Reset {
				m.rivals = map[string][]string{}
			}
			for _, entry := range batch.Entries {
				delete(m.rivals, entry.Key)
				if note, _ := store.Decode[model.Note](entry); note != nil && entry.Key != offersPrefix+m.identity.Node {
					for _, ref := range note.UsedBy {
						m.rivals[entry.Key] = append(m.rivals[entry.Key], ref.Name)
					}
				}
			}
			m.reconsider()
		})
	})
}

// campaign has the node lead whenever it is eligible and elected.
func (m *member) campaign(ctx context.Context, presence *etcd.Presence) error {
	// A single command may be the one that says that the store is not to be
	// believed, so it leads only if it comes to wait for a controller's work.
	if m.config.Mode == Once {
		select {
		case <-m.needed:
		case <-ctx.Done():
		}
	}
	for ctx.Err() == nil {
		term, stepDown := context.WithCancel(ctx)
		m.loop.Await(ctx, func() bool {
			if m.eligible() {
				m.stepDown = stepDown
			}
			return m.stepDown != nil
		})
		leadership, err := presence.Campaign(term)
		if err == nil {
			m.config.Log.Info("this node is now the controller")
			m.config.Log.Info("this node is no longer the controller", "cause", m.lead(term, leadership))
			// Resigning is what keeps this term's writes from landing in the next.
			err = leadership.Resign()
		} else if term.Err() != nil {
			err = nil
		}
		stepDown()
		m.loop.Do(func() { m.stepDown = nil })
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// lead runs a controller for one term, and returns what ended that.
func (m *member) lead(ctx context.Context, leadership *etcd.Leadership) error {
	ctx, end := context.WithCancelCause(ctx)
	config := controller.Config{Store: m.keyring.ForUse(leadership.Store()), Resign: end, Elected: true, Remote: leadership.Remote}
	if m.config.FenceCommand != "" {
		config.Fencer = controller.Fencer{After: m.config.FenceAfter, PowerOff: m.powerOff}
	}
	var controller *controller.Controller
	begun := make(chan struct{})
	upgrade := &upgrader{member: m, store: leadership.Store(), changed: newNudge()}
	var work sync.WaitGroup
	work.Go(func() { upgrade.run(ctx) })
	work.Go(func() {
		end(config.Store.Watch(ctx, store.Watch{}, func(batch store.Batch) {
			if err := upgrade.hear(batch); err != nil {
				end(err)
				return
			}
			if controller == nil {
				controller = m.newController(config, batch)
				batch.Entries = nil // a copy of the whole store, which the first plans need not keep in memory
				// Told later, the controller would plan all that is on silent nodes twice.
				if present, err := m.client.Present(ctx); err == nil {
					controller.SetPresent(present)
				}
				m.loop.Do(func() { m.controller = m.begin(controller) })
				m.leading.Store(true)
				close(begun)
			} else {
				m.loop.Do(func() {
					m.see(batch.Revision)
					controller.Hear(batch)
				})
			}
			m.announce(batch)
		}))
	})
	changed := newNudge()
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
				m.loop.Do(func() { controller.SetPresent(present) })
			}
		case <-leadership.Done():
			end(fmt.Errorf("node %s lost its leadership", m.identity.Node))
		case <-ctx.Done():
		}
	}
	work.Wait()
	m.leading.Store(false)
	m.loop.Do(func() {
		if controller != nil {
			controller.Stop()
		}
		m.controller = nil
		m.board.Retain(func(key string) bool {
			return model.Parse(key).Kind == model.KindAssignment || strings.HasPrefix(key, offersPrefix)
		})
	})
	return context.Cause(ctx)
}

// FenceProgram returns the program and arguments of a fence command. A command
// that is not the name of a program is split at spaces; no shell reads it.
func FenceProgram(command string) ([]string, error) {
	if _, err := exec.LookPath(command); err == nil {
		return []string{command}, nil
	}
	words := strings.Fields(command)
	_, err := exec.LookPath(append(words, "")[0])
	return words, err
}

// powerOff runs the fence command, with the node's name as its last argument.
func (m *member) powerOff(ctx context.Context, node string) error {
	words, err := FenceProgram(m.config.FenceCommand)
	if err != nil {
		return err
	}
	m.config.Log.Warn("fencing a silent node", "node", node)
	cmd := exec.CommandContext(ctx, words[0], append(words[1:], node)...)
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState != nil && cmd.ProcessState.Success() {
		return nil
	}
	const most = 200
	output = bytes.TrimSpace(output)
	return fmt.Errorf("%s: %w: %q", words[0], err, output[max(0, len(output)-most):])
}
