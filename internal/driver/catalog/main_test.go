package catalog_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/driver/catalog"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/sandbox"
)

const oldKernelVar = "BELAY_TEST_OLD_KERNEL"

func TestMain(m *testing.M) {
	if os.Getenv(oldKernelVar) != "" {
		hideCalls(unix.SYS_MOUNT_SETATTR, unix.SYS_STATMOUNT, unix.SYS_LISTMOUNT)
	}
	sandbox.Main(m)
}

func hideCalls(calls ...uint32) {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC,
		uintptr(unsafe.Pointer(&program))); errno != 0 {
		panic(errno)
	}
}

func TestEverythingHoldsWithTheMountCallsOfLinux510(t *testing.T) {
	if os.Getenv(oldKernelVar) != "" {
		wantErrno(t, unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS)
		return
	}
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), oldKernelVar+"=1")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

// node is a shared root with a propagation twin, and a shared host directory
// that has flags to lose.
type node struct {
	testing.TB
	root, twin, host string
	drivers          map[string]driver.Driver
	points           int
}

func newNode(tb testing.TB) *node {
	dir := sandbox.Dir(tb)
	n := &node{TB: tb, root: dir + "/lib/root", twin: dir + "/other/twin", host: dir + "/host", drivers: map[string]driver.Driver{}}
	n.bind(n.mkdir(n.root), n.root)
	must(tb, unix.Mount("", n.root, "", unix.MS_SHARED, ""))
	n.bind(n.root, n.mkdir(n.twin))
	n.tmpfs(n.host)
	must(tb, unix.Mount("", n.host, "", unix.MS_SHARED, ""))
	for _, connected := range catalog.Drivers(n.root) {
		n.drivers[connected.Info.Name] = connected.Driver
	}
	return n
}

func (n *node) mkdir(path string) string {
	n.Helper()
	must(n, os.MkdirAll(path, 0o755))
	return path
}

func (n *node) bind(source, target string) {
	n.Helper()
	must(n, unix.Mount(source, target, "", unix.MS_BIND, ""))
}

// tmpfs mounts one that holds a canary.
func (n *node) tmpfs(path string) {
	n.Helper()
	must(n, unix.Mount("foreign", n.mkdir(path), "tmpfs", unix.MS_NOSUID|unix.MS_NOATIME, ""))
	n.write(path+"/canary", "alive")
}

func (n *node) write(path, data string) {
	n.Helper()
	must(n, os.WriteFile(path, []byte(data), 0o644))
}

func (n *node) wantFile(path, want string) {
	n.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		n.Fatalf("%s holds %q, %v; want %q", path, got, err, want)
	}
}

func (n *node) wantMissing(path string) {
	n.Helper()
	_, err := os.Lstat(path)
	wantErrno(n, err, unix.ENOENT)
}

func (n *node) wantMode(path string, want os.FileMode) {
	n.Helper()
	info, err := os.Stat(path)
	must(n, err)
	if info.Mode().Perm() != want {
		n.Fatalf("%s has mode %v, want %v", path, info.Mode(), want)
	}
}

func (n *node) inTwin(path string) string { return n.twin + strings.TrimPrefix(path, n.root) }

// wantMounts counts at and beneath a path of the root, and of its twin.
func (n *node) wantMounts(path string, want int) {
	n.Helper()
	table, err := mounts.Read()
	must(n, err)
	for _, path := range []string{path, n.inTwin(path)} {
		if got := table.Under(path); len(got) != want {
			n.Fatalf("%s has %d mounts, want %d: %v", path, len(got), want, got)
		}
	}
}

func (n *node) mountAt(path string) mounts.Mount {
	n.Helper()
	m, isRoot, err := mounts.At(path)
	if err != nil || !isRoot {
		n.Fatalf("%s is no mount point: %v", path, err)
	}
	return m
}

func (n *node) wantOptions(path string, names ...string) {
	n.Helper()
	m := n.mountAt(path)
	for _, name := range names {
		if _, ok := m.Option(name); !ok {
			n.Fatalf("%s lacks %s: %s %s", path, name, m.Options, m.SuperOptions)
		}
	}
}

func (n *node) wantReadOnly(dir string) {
	n.Helper()
	wantErrno(n, os.WriteFile(dir+"/new", nil, 0o644), unix.EROFS)
	wantErrno(n, os.WriteFile(n.inTwin(dir)+"/new", nil, 0o644), unix.EROFS)
}

// request is for a new target of the volume "v". Attributes come in pairs.
func (n *node) request(kind string, attributes ...string) driver.MountRequest {
	n.points++
	volume := model.DriverVolume{Driver: kind, Handle: "v", Attributes: map[string]string{}}
	for i := 0; i < len(attributes); i += 2 {
		volume.Attributes[attributes[i]] = attributes[i+1]
	}
	return driver.MountRequest{Volume: volume, TargetPath: n.mkdir(n.root+"/workloads/"+strconv.Itoa(n.points)) + "/mount"}
}

func (n *node) create(kind string, request driver.CreateRequest) error {
	request.Name = "v"
	_, err := n.drivers[kind].Create(n.Context(), request)
	return err
}

func (n *node) destroy(kind string) error {
	return n.drivers[kind].Delete(n.Context(), driver.DeleteRequest{Handle: "v"})
}

func (n *node) publish(r driver.MountRequest) error {
	return n.drivers[r.Volume.Driver].Publish(n.Context(), r)
}

func (n *node) unpublish(r driver.MountRequest) error {
	return n.drivers[r.Volume.Driver].Unpublish(n.Context(), driver.UnmountRequest{Handle: r.Volume.Handle, Path: r.TargetPath})
}

// everyKind returns a request for each kind that needs no privilege.
func (n *node) everyKind() []driver.MountRequest {
	must(n, n.create(builtin.Dir, driver.CreateRequest{}))
	memory := n.request(builtin.EmptyDir, builtin.AttrMemory, "true")
	memory.Volume.Handle = "memory"
	return []driver.MountRequest{
		n.request(builtin.Dir), n.request(builtin.EmptyDir), memory, n.request(builtin.Secret), n.request(builtin.ConfigMap),
		n.request(builtin.HostPath, builtin.AttrPath, n.host), n.request(builtin.Local, builtin.AttrPath, n.host),
	}
}

// hold starts a process, and returns its name in messages and a way to end it.
func (n *node) hold(cmd *exec.Cmd) (name string, end func()) {
	n.Helper()
	must(n, cmd.Start())
	end = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	n.Cleanup(end)
	return "(pid " + strconv.Itoa(cmd.Process.Pid) + ")", end
}

func sleeperIn(dir string) *exec.Cmd {
	cmd := exec.Command("sleep", "600")
	cmd.Dir = dir
	return cmd
}

// sleeperInPrivateNamespace keeps a copy of every mount.
func sleeperInPrivateNamespace() *exec.Cmd {
	cmd := sleeperIn("/")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	return cmd
}

func (n *node) data(kind string) string { return filepath.Join(n.root, "volumes", kind, "v") }
