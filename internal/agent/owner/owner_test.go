package owner

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/sandbox"
)

const headless = "headless"

// During init the goroutine is on the first thread.
func init() {
	if os.Args[0] != headless {
		return
	}
	_, _ = os.Stdin.Read(make([]byte, 1))
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1))
		os.Exit(0)
	}()
	_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
}

func TestMain(m *testing.M) { sandbox.Main(m) }

// start runs a script in a new mount namespace. It waits until begin is called,
// or the test ends.
func start(t *testing.T, flags uintptr, script string, args ...string) (cmd *exec.Cmd, o api.Owner, begin func()) {
	cmd = exec.Command("sh", append([]string{"-c", "echo; read x; " + script, "sh"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | flags}
	stdin, feed, err := os.Pipe()
	must(t, err)
	defer stdin.Close()
	cmd.Stdin = stdin
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { feed.Close(); _ = cmd.Wait() })
	_, err = bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	o, pin, err := Of(cmd.Process.Pid)
	must(t, err)
	t.Cleanup(func() { pin.Close() })
	return cmd, o, func() {
		_, err := feed.WriteString("\n")
		must(t, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOwnerLivesUntilItsLastProcessEnds(t *testing.T) {
	_, staying, _ := start(t, 0, "")
	cmd, leaving, begin := start(t, 0, "")
	if got := Check([]api.Owner{staying, leaving}); !slices.Equal(got, []Verdict{{Alive: true}, {Alive: true}}) {
		t.Fatalf("before: %v", got)
	}
	begin()
	// It stays a zombie, which has left its namespace.
	must(t, unix.Waitid(unix.P_PID, cmd.Process.Pid, nil, unix.WEXITED|unix.WNOWAIT, nil))
	if got := Check([]api.Owner{staying, leaving}); !slices.Equal(got, []Verdict{{Alive: true}, {}}) {
		t.Fatalf("after: %v", got)
	}
}

func TestOwnerOfAnotherBootOrAnEarlierNamespaceIsDead(t *testing.T) {
	_, o, _ := start(t, 0, "")
	rebooted, earlier := o, o
	rebooted.Boot = "another"
	earlier.MountNamespaceID++
	// Where the kernel gives no ID, a number that was reused counts as alive.
	want := []Verdict{{}, {Alive: o.MountNamespaceID == 0}}
	if got := Check([]api.Owner{rebooted, earlier}); !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestOwnerOutOfSightIsUnknown(t *testing.T) {
	cmd, o, begin := start(t, unix.CLONE_NEWPID, "")
	if alive, err := checkOne(o); !alive || err != nil {
		t.Fatalf("in a PID namespace beneath this one: %v, %v", alive, err)
	}
	begin()
	must(t, cmd.Wait())
	for _, o := range []api.Owner{o, {}} {
		if _, err := checkOne(o); err == nil {
			t.Errorf("%+v has a verdict", o)
		}
	}
}

func TestProcessThatKeepsForkingAndExitingIsNeverTakenForDead(t *testing.T) {
	alive := sandbox.Dir(t)
	// Other processes make a look last longer than a generation.
	for range 50 {
		start(t, 0, "")
	}
	// A shell ends at a depth of 1,000 calls, so a new one takes over before that.
	const hop = `dir=$1 depth=0
		hop() { [ $((depth += 1)) = 500 ] && exec sh -c "$0" "$0" "$dir"; [ -d "$dir" ] && { hop & }; exit; }; hop`
	_, o, begin := start(t, 0, `exec sh -c "$1" "$1" "$2"`, hop, alive)
	defer os.Remove(alive)
	begin()
	for range 200 {
		if alive, err := checkOne(o); !alive && err == nil {
			t.Fatal("proven dead while it runs")
		}
	}
}

func TestProcessWhoseFirstThreadExitedIsAlive(t *testing.T) {
	self, err := os.Executable()
	must(t, err)
	cmd := &exec.Cmd{Path: self, Args: []string{headless}, SysProcAttr: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}}
	feed, err := cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	defer func() { feed.Close(); _ = cmd.Wait() }()
	o, pin, err := Of(cmd.Process.Pid)
	must(t, err)
	defer pin.Close()
	_, err = feed.Write([]byte{0})
	must(t, err)
	sandbox.Eventually(t, func() error {
		if !ended("/proc/" + strconv.Itoa(cmd.Process.Pid)) {
			return errors.New("the first thread still runs")
		}
		return nil
	})
	if alive, err := checkOne(o); !alive || err != nil {
		t.Fatalf("got %v, %v", alive, err)
	}
}

func checkOne(o api.Owner) (alive bool, err error) {
	verdict := Check([]api.Owner{o})[0]
	return verdict.Alive, verdict.Err
}
