//go:build system

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// machine is a host on the site's network. Its files outlast its power.
type machine struct {
	site    *site
	name    string
	address string
	host    *harness.Host
	api     *client.Client
	// flags are added to those of each serve.
	flags []string

	init   *harness.Process
	driver *testdriver.Driver
	server *harness.Process
}

// powerOn makes new namespaces, and plugs them into the site's bridge.
func (m *machine) powerOn() {
	// With SIGCHLD ignored, the kernel reaps the orphans.
	cmd := exec.Command("sh", "-c", "mount -t proc proc /proc && echo up && exec env --ignore-signal=CHLD sleep infinity")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID}
	m.init = m.host.Launch(cmd)
	m.init.Await("up")
	cable := fmt.Sprint("cable", cables.Add(1))
	// The bridge's neighbour table outlasts a power cut, so the hardware address must too.
	hardware := fmt.Sprintf("02:00:00:00:00:%02x", slices.Index(m.site.machines, m)+1)
	m.site.tool(fmt.Sprintf("link add %s type veth peer name eth0 address %s netns %d\nlink set %[1]s master %[4]s up\n",
		cable, hardware, m.init.PID(), m.site.bridge), "ip", "-batch", "-")
	m.configure(fmt.Sprintf("address add %s/29 dev eth0\nlink set eth0 up\nlink set lo up\n", m.address), "ip", "-batch", "-")
	if m.driver != nil {
		m.forking(m.driver.Restart)
	}
}

// powerOff ends every process of the machine, and with them its mounts.
func (m *machine) powerOff() { m.init.Kill() }

func (m *machine) configure(input string, command ...string) {
	m.site.tool(input, append([]string{"nsenter", "--net", "--target", strconv.Itoa(m.init.PID())}, command...)...)
}

// cutOff drops the machine's packets, and tells neither end.
func (m *machine) cutOff() {
	m.configure(`table inet cut {
		chain input { type filter hook input priority 0; policy drop; }
		chain output { type filter hook output priority 0; policy drop; }
	}
	`, "nft", "-f", "-")
}

func (m *machine) reconnect() { m.configure("", "nft", "delete", "table", "inet", "cut") }

// forking runs start on a thread whose children are born in the machine's PID
// namespace. They are this process's own, so signals and statuses need no relay.
func (m *machine) forking(start func()) {
	done := make(chan error)
	go func() {
		var err error
		defer func() { done <- err }()
		runtime.LockOSThread() // and never unlocked, so that the thread ends here
		namespace, err := os.Open(m.proc("ns/pid"))
		if err != nil {
			return
		}
		defer namespace.Close()
		err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWPID)
		if err == nil {
			start()
		}
	}()
	m.host.Must(<-done)
}

// enter has a command join the machine's other namespaces.
func (m *machine) enter(cmd *exec.Cmd) {
	cmd.Args = slices.Concat([]string{"nsenter", "--mount", "--net", "--target", strconv.Itoa(m.init.PID()), cmd.Path}, cmd.Args[1:])
	cmd.Path, cmd.Err = exec.LookPath("nsenter")
}

func (m *machine) launch(cmd *exec.Cmd) (p *harness.Process) {
	m.enter(cmd)
	m.forking(func() { p = m.host.Launch(cmd) })
	return p
}

func (m *machine) proc(path string) string {
	return filepath.Join("/proc", strconv.Itoa(m.init.PID()), path)
}

// plug starts the machine's half of the site's storage system.
func (m *machine) plug(config testdriver.Config) {
	dir := filepath.Join(m.host.Root, layout.Drivers)
	m.host.Must(os.MkdirAll(dir, 0o700))
	config.Backend, config.Socket, config.NodeID, config.Prepare = m.site.backend, filepath.Join(dir, "test.sock"), m.name, m.enter
	m.forking(func() { m.driver = testdriver.Start(m.site.t, config) })
	m.site.storage = m.driver
}

func (m *machine) start(input string, args ...string) *harness.Process {
	cmd := m.host.Command(args...)
	cmd.Stdin = strings.NewReader(input)
	return m.launch(cmd)
}

func (m *machine) run(args ...string) harness.Result {
	m.site.t.Helper()
	return m.start("", args...).Wait()
}

func (m *machine) ok(args ...string) harness.Result {
	m.site.t.Helper()
	return m.run(args...).Want(0)
}

// apply returns once the manifest's volumes are ready.
func (m *machine) apply(manifests ...string) {
	m.site.t.Helper()
	m.start(strings.Join(manifests, "---\n"), "apply", "-f", "-", "--timeout=80s").Wait().Want(0)
}

// declare returns once the manifest is stored.
func (m *machine) declare(manifests ...string) {
	m.site.t.Helper()
	m.start(strings.Join(manifests, "---\n"), "apply", "-f", "-", "--wait=false").Wait().Want(0)
}

// serve starts belay, and returns once its API answers.
func (m *machine) serve(flags ...string) {
	m.site.t.Helper()
	m.server = m.start("", slices.Concat([]string{"serve", "--node", m.name, "--lease=2s"}, m.flags, flags)...)
	sandbox.Eventually(m.site.t, func() error {
		if m.server.Exited() {
			m.site.t.Fatal(m.server.Result())
		}
		if _, err := m.api.Classes().List(m.site.t.Context(), client.Query{}); errors.Is(err, client.ErrUnreachable) {
			return err
		}
		return nil
	})
}

// join starts belay on the site's etcd, and returns once it is in touch.
func (m *machine) join(flags ...string) {
	m.site.t.Helper()
	m.serve(append(m.site.etcdFlags(), flags...)...)
	m.server.Await("in touch with the store")
}

// mounts returns the lines of the machine's mount table that are beneath its root.
func (m *machine) mounts() []string {
	table, err := os.ReadFile(m.proc("mountinfo"))
	m.host.Must(err)
	return slices.DeleteFunc(strings.Split(string(table), "\n"), func(line string) bool {
		return line == "" || !strings.HasPrefix(strings.Fields(line)[4], m.host.Root+"/")
	})
}

func (m *machine) wantMounts(want []string) {
	m.site.t.Helper()
	if got := m.mounts(); !slices.Equal(got, want) {
		m.site.t.Fatalf("node %s has the mounts\n%s\nwant\n%s", m.name, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// canary waits until a workload's volume is ready, and names a file in it as
// the machine sees it.
func (m *machine) canary(workload string) (path string) {
	m.site.t.Helper()
	sandbox.Eventually(m.site.t, func() error {
		volume, err := m.api.Path(m.site.t.Context(), workloadRef(workload), "data")
		path = m.proc(filepath.Join("root", volume.Path, "canary"))
		return err
	})
	return path
}

func (m *machine) write(workload string) {
	m.site.t.Helper()
	m.host.Must(os.WriteFile(m.canary(workload), []byte(workload), 0o644))
}

func (m *machine) wantData(workload string) {
	m.site.t.Helper()
	m.host.WantFile(m.canary(workload), workload)
}

func workloadRef(name string) api.Ref {
	return api.Ref{Kind: api.KindWorkload, Namespace: api.DefaultNamespace, Name: name}
}

// await waits until the JSON of the named object, or of all, has each part.
func await[T any](m *machine, objects client.Collection[T], name string, parts ...string) {
	m.site.t.Helper()
	sandbox.Eventually(m.site.t, func() error {
		list, err := objects.List(m.site.t.Context(), client.Query{Namespace: api.DefaultNamespace, Name: name})
		if err != nil {
			return err
		}
		text, err := json.Marshal(list)
		for _, part := range parts {
			if !strings.Contains(string(text), part) {
				return fmt.Errorf("want %q from node %s in %s", part, m.name, text)
			}
		}
		return err
	})
}

func (m *machine) awaitWorkload(name string, parts ...string) {
	m.site.t.Helper()
	await(m, m.api.Workloads(), name, parts...)
}

func (m *machine) awaitNode(name string, parts ...string) {
	m.site.t.Helper()
	await(m, m.api.Nodes(), name, parts...)
}

func (m *machine) awaitNoMounts() {
	m.site.t.Helper()
	sandbox.Eventually(m.site.t, func() error {
		if mounts := m.mounts(); len(mounts) > 0 {
			return fmt.Errorf("node %s still has %q", m.name, mounts)
		}
		return nil
	})
}
