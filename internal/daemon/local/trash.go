package local

import (
	"context"
	"time"

	"github.com/belay-storage/belay/internal/agent/helper"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/trash"
)

const (
	// trashEvery is how often serve sees whether something in the trash is due.
	trashEvery = 5 * time.Second
	// trashPatience is how long a single command waits for the trash to answer, and then to give way.
	trashPatience = 2 * time.Second
)

// trashWatch is what a daemon last saw of the trash.
type trashWatch struct {
	state        trash.State
	destructions int64
	// watching lasts as long as serve's watch on the free room, and stopWatching ends it.
	watching     context.Context
	stopWatching context.CancelFunc
}

// TrashKeeper returns the driver that answers for this node's trash, or nil if the root does not exist.
func (m *Machine) TrashKeeper() driver.Driver {
	for _, builtIn := range m.Helper.Drivers() {
		if builtIn.Info.Name == builtin.Dir && m.Path != "" {
			return builtIn.Driver
		}
	}
	return nil
}

func (m *Machine) lookAtTrash() trash.State {
	ctx, cancel := context.WithTimeout(m.Ctx, trashPatience)
	defer cancel()
	m.trash.destructions = m.Helper.Destructions()
	m.trash.state, _ = m.Helper.LookAtTrash(ctx) // without an answer, the trash waits for the next look
	return m.trash.state
}

// mayHaveTrash spares the pools of a root with no trash from being asked again and again.
func (m *Machine) mayHaveTrash() bool {
	return m.trash.state.Holds || m.trash.destructions != m.Helper.Destructions()
}

// RelieveTrash has the trash give way on a disk that is nearly full, before a single
// command writes there. What has only expired stays, since the command may be an undelete.
func (m *Machine) RelieveTrash() {
	if !m.lookAtTrash().Pressed {
		return
	}
	select {
	case err := <-m.Helper.TendTrash():
		m.warnOfTrash(err)
	case <-time.After(trashPatience):
	}
}

// LeaveTrash starts what a single command leaves to be done in the background.
func (m *Machine) LeaveTrash() {
	if !m.mayHaveTrash() {
		return
	}
	if state := m.lookAtTrash(); state.Due || state.Pressed {
		m.Helper.TendTrash()
	}
}

func (m *Machine) warnOfTrash(err error) {
	if err != nil {
		m.Log.Warn("the trash cannot be emptied; belay will try again", "error", err)
	}
}

// watchRoom keeps a watch on the free room for as long as there is trash.
func (m *Machine) watchRoom(hasTrash bool) {
	switch running := m.trash.watching != nil && m.trash.watching.Err() == nil; {
	case running && !hasTrash:
		m.trash.stopWatching()
	case !running && hasTrash:
		ctx, stop := context.WithCancel(m.Ctx)
		m.trash.watching, m.trash.stopWatching = ctx, stop
		m.Go(func() {
			defer stop()
			if err := helper.WatchRoom(ctx, m.Path); err != nil {
				m.Log.Warn("the free room of the pools is not watched; belay will try again", "error", err)
			}
		})
	}
}

// followTrash keeps the trash for as long as belay serves. After a failure, and while
// there is no trash, it looks only once in each interval.
func (m *Machine) followTrash(interval time.Duration) {
	var looked time.Time
	var failure string
	tend := func() {
		if time.Since(looked) < interval && (failure != "" || !m.mayHaveTrash()) {
			return
		}
		looked = time.Now()
		state := m.lookAtTrash()
		m.watchRoom(state.Holds)
		if !state.Due && !state.Pressed {
			failure = ""
			return
		}
		select {
		case err := <-m.Helper.TendTrash():
			if err == nil {
				failure = ""
			} else if err.Error() != failure {
				failure = err.Error()
				m.warnOfTrash(err)
			}
		case <-m.Ctx.Done():
		}
	}
	for m.Ctx.Err() == nil {
		tend()
		// While the room is watched, a burst of destructions needs no look after each.
		destroyed := m.Helper.Destroyed()
		if m.trash.state.Holds {
			destroyed = nil
		}
		select {
		case <-m.Ctx.Done():
		case <-destroyed:
		case <-time.After(min(interval, trashEvery)):
		}
	}
}
