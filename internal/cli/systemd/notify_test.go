package systemd

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"os"
	"strconv"
	"testing"
	"time"
)

// listen plays systemd, and returns a function that waits for the next message.
func listen(t *testing.T, watchdogPID int) (*Manager, func() string) {
	socket := "@belay-test-" + rand.Text()
	conn, err := net.ListenPacket("unixgram", socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	variables := map[string]string{"NOTIFY_SOCKET": socket, "WATCHDOG_USEC": "4000", "WATCHDOG_PID": strconv.Itoa(watchdogPID)}
	for name, value := range variables {
		t.Setenv(name, value)
	}
	m, err := Take()
	if err != nil {
		t.Fatal(err)
	}
	for name := range variables {
		if _, ok := os.LookupEnv(name); ok {
			t.Errorf("a child would inherit %s", name)
		}
	}
	return m, func() string {
		message := make([]byte, 100)
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		n, _, err := conn.ReadFrom(message)
		if err != nil {
			t.Fatal(err)
		}
		return string(message[:n])
	}
}

func TestWatchdogIsFedOnlyWhileBelayIsAlive(t *testing.T) {
	m, next := listen(t, os.Getpid())
	stalled := errors.New("stalled")
	answers, done := []error{stalled, nil, stalled, stalled, nil, stalled}, make(chan struct{})
	stop := m.Ready(t.Context(), slog.New(slog.DiscardHandler), func(ctx context.Context) (answer error) {
		if len(answers) == 0 {
			<-ctx.Done()
			return ctx.Err()
		}
		if answer, answers = answers[0], answers[1:]; len(answers) == 0 {
			close(done)
		}
		return answer
	})
	<-done
	stop()
	for _, want := range []string{"READY=1", "WATCHDOG=1", "WATCHDOG=1", "STOPPING=1"} {
		if got := next(); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
}

func TestAnotherProcessesWatchdogIsLeftAlone(t *testing.T) {
	if m, _ := listen(t, os.Getpid()+1); m.watchdog != 0 {
		t.Errorf("it would be fed within %s", m.watchdog)
	}
}
