// Package systemd tells the service manager that belay is ready, alive or stopping.
package systemd

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// Manager is the service manager that started this process.
type Manager struct {
	socket string
	// watchdog is zero if there is none.
	watchdog time.Duration
}

// Take returns the manager, or nil if none listens. It takes its variables out
// of the environment, so that no child can speak for belay: call it before any starts.
func Take() (*Manager, error) {
	m := &Manager{socket: os.Getenv("NOTIFY_SOCKET")}
	if err := os.Unsetenv("NOTIFY_SOCKET"); err != nil {
		return nil, err
	}
	var err error
	m.watchdog, err = daemon.SdWatchdogEnabled(true)
	if err != nil {
		return nil, fmt.Errorf("systemd's watchdog: %w; set WatchdogSec= in the unit, and leave the WATCHDOG variables to systemd", err)
	}
	if m.socket == "" {
		return nil, nil
	}
	return m, nil
}

// Ready says that belay serves, and feeds the watchdog for as long as alive
// succeeds. Its stop says that belay is stopping.
func (m *Manager) Ready(ctx context.Context, log *slog.Logger, alive func(context.Context) error) (stop func()) {
	m.notify(log, daemon.SdNotifyReady)
	ctx, cancel := context.WithCancel(ctx)
	var feeding sync.WaitGroup
	if m.watchdog > 0 {
		feeding.Go(func() { m.feed(ctx, log, alive) })
	}
	return func() {
		cancel()
		feeding.Wait()
		m.notify(log, daemon.SdNotifyStopping)
	}
}

// feed checks belay's health several times within the watchdog's time, so that one slow
// answer is not fatal.
func (m *Manager) feed(ctx context.Context, log *slog.Logger, alive func(context.Context) error) {
	pause := max(m.watchdog/4, time.Millisecond)
	ticker := time.NewTicker(pause)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		asking, cancel := context.WithTimeout(ctx, pause)
		err := alive(asking)
		cancel()
		switch {
		case err == nil:
			m.notify(log, daemon.SdNotifyWatchdog)
		case ctx.Err() == nil:
			log.Error("not feeding systemd's watchdog", "error", err)
		}
	}
}

// notify stands in for daemon.SdNotify, which needs the variable that Take removed.
func (m *Manager) notify(log *slog.Logger, state string) {
	conn, err := net.Dial("unixgram", m.socket)
	if err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
		_, err = conn.Write([]byte(state))
	}
	if err != nil {
		log.Warn("cannot notify systemd", "state", state, "error", err)
	}
}
