package testdriver

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/test/sandbox"
)

const configVar = "BELAY_TESTDRIVER_CONFIG"

// Start runs the test binary again with configVar set. Taking over here spares
// every TestMain a hook.
func init() {
	encoded := os.Getenv(configVar)
	if encoded == "" {
		return
	}
	var config Config
	err := json.Unmarshal([]byte(encoded), &config)
	if err == nil {
		err = serve(config)
	}
	exit(err)
}

// Driver controls a driver process. Its methods fail the test on an error. What
// they read and change of the backend covers every driver that shares it, and
// needs none running.
type Driver struct {
	// Config has its defaults filled in. A change takes effect at Restart.
	Config  Config
	tb      testing.TB
	process *os.Process
	exited  chan struct{}
	// followed is how much of the record Ended has read.
	followed int64
}

// Start runs a driver until the test ends, and returns once it listens. The test
// must run under sandbox.Main, and fails if a caller violates the spec.
func Start(tb testing.TB, config Config) *Driver {
	tb.Helper()
	dir := sandbox.Dir(tb)
	if config.Backend == "" {
		config.Backend = dir
	}
	if config.Socket == "" {
		config.Socket = filepath.Join(dir, "csi.sock")
	}
	d := &Driver{Config: config, tb: tb}
	tb.Cleanup(func() {
		d.Kill()
		if !d.Config.AllowViolations {
			for _, call := range d.Violations() {
				tb.Error(call)
			}
		}
	})
	d.Restart()
	return d
}

func (d *Driver) must(err error) {
	d.tb.Helper()
	if err != nil {
		d.tb.Fatal("testdriver: ", err)
	}
}

// Kill ends the process with SIGKILL. Its mounts and its socket's file stay.
func (d *Driver) Kill() {
	if d.process != nil {
		_ = d.process.Kill() // it may have exited
		<-d.exited
		d.process = nil
	}
}

// Restart kills the process if it runs, and starts another with no faults but
// those of Config.
func (d *Driver) Restart() {
	d.tb.Helper()
	d.Kill()
	d.Config = d.Config.withDefaults()
	encoded, err := json.Marshal(d.Config)
	d.must(err)
	self, err := os.Executable()
	d.must(err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), configVar+"="+string(encoded)), os.Stderr
	if d.Config.Prepare != nil {
		d.Config.Prepare(cmd)
	}
	d.must(cmd.Start())
	exited := make(chan struct{})
	d.process, d.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // it ends only by a signal, or after printing why
		close(exited)
	}()
	d.WaitStalled(0)
}

// PID returns the ID of the running process.
func (d *Driver) PID() int { return d.process.Pid }

func (d *Driver) order(o order) {
	d.tb.Helper()
	_, err := d.Config.send(o)
	d.must(err)
}

// Inject puts a fault in force in this process.
func (d *Driver) Inject(f Fault) { d.tb.Helper(); d.order(order{Inject: &f}) }

// Release withdraws the faults that stall, lets the stalled calls go on, and
// returns when they have ended.
func (d *Driver) Release() { d.tb.Helper(); d.order(order{Release: true}) }

// Clear is Release, and withdraws every other fault too.
func (d *Driver) Clear() { d.tb.Helper(); d.order(order{Clear: true}) }

// WaitStalled waits until at least n calls are stalled, and returns them, oldest first.
func (d *Driver) WaitStalled(n int) []Call {
	d.tb.Helper()
	stalled, err := d.Config.await(n, d.exited)
	d.must(err)
	return stalled
}

// Calls returns the calls of those methods, or given none the calls that change a
// volume, in the order of their starts.
func (d *Driver) Calls(methods ...Method) []Call {
	d.tb.Helper()
	calls, err := d.Config.backend().calls(ofMethods(methods))
	d.must(err)
	return calls
}

// Violations returns the calls that broke a duty of the caller.
func (d *Driver) Violations() []Call {
	d.tb.Helper()
	calls, err := d.Config.backend().calls(violating)
	d.must(err)
	return calls
}

// Volumes returns every volume, with where it is attached, staged and published.
func (d *Driver) Volumes() []Volume {
	d.tb.Helper()
	volumes, err := d.Config.backend().volumes()
	d.must(err)
	return volumes
}

// VolumeDir returns the directory that holds a volume's files, or the image of a
// block or ext4 volume.
func (d *Driver) VolumeDir(handle string) string { return d.Config.backend().path(dataDir, handle) }

// AddVolume makes a volume for a static PersistentVolume, and returns its VolumeDir.
func (d *Driver) AddVolume(handle string) string {
	d.tb.Helper()
	d.must(d.Config.backend().provide(handle, directory))
	return d.VolumeDir(handle)
}

// LoseAttachment detaches a volume behind the caller's back. Its mounts stay.
func (d *Driver) LoseAttachment(handle, node string) {
	d.tb.Helper()
	d.must(d.Config.backend().setAttached(handle, node, false))
}

// AddForeignAttachment attaches a volume behind the caller's back.
func (d *Driver) AddForeignAttachment(handle, node string) {
	d.tb.Helper()
	d.must(d.Config.backend().setAttached(handle, node, true))
}

// PowerOff tells the backend that a node is off, and so owes no unpublish or
// unstage. A driver with no attach step has no other way to hear of a fence.
func (d *Driver) PowerOff(node string) {
	d.tb.Helper()
	d.must(d.Config.backend().powerOff(node))
}
