package worker

import (
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

var (
	background = Register(Kind{Name: "background", Run: describe})
	foreground = Register(Kind{Name: "foreground", Run: describe, Foreground: true})
)

// describe tells its parent what it has of the parent's. Its argument is a descriptor.
func describe(parent *net.UnixConn, args []string) int {
	name, _ := os.ReadFile("/proc/self/comm")
	dir, _ := os.Readlink("/proc/self/cwd")
	file, _ := os.Readlink("/proc/self/fd/" + args[0])
	session, _ := unix.Getsid(0)
	fmt.Fprintf(parent, "%s in %s, file %q, own session %t", strings.TrimSpace(string(name)), dir, file, session == os.Getpid())
	return 7
}

func TestMain(m *testing.M) {
	Main()
	os.Exit(m.Run())
}

func TestOnlyAForegroundWorkerKeepsWhatItsParentWasGiven(t *testing.T) {
	t.Chdir("/dev")
	zero, err := os.Open("/dev/zero")
	if err != nil {
		t.Fatal(err)
	}
	defer zero.Close()
	inherited, err := unix.FcntlInt(zero.Fd(), unix.F_DUPFD, 100)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(inherited)
	for kind, want := range map[*Kind]string{
		background: `background in /, file "", own session true`,
		foreground: `foreground in /dev, file "/dev/zero", own session false`,
	} {
		p, err := kind.Start(strconv.Itoa(inherited))
		if err != nil {
			t.Fatal(err)
		}
		defer p.Close()
		if got, err := io.ReadAll(p.Conn); string(got) != want {
			t.Errorf("got %s (%v), want %s", got, err, want)
		}
		if state, err := p.Wait(); err != nil || state.ExitCode() != 7 || !p.Dead() {
			t.Errorf("%s ended with %v, %v", kind.Name, state, err)
		}
	}
}

func TestProgramThatDoesNotCallMainStartsNoWorker(t *testing.T) {
	mainCalled = false
	defer func() { mainCalled = true }()
	if _, err := background.Start("0"); err == nil || !strings.Contains(err.Error(), "worker.Main") {
		t.Fatal(err)
	}
}
