package kubelet

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"sigs.k8s.io/yaml"
)

const (
	defaultRoot      = "/var/lib/kubelet"
	defaultManifests = "/etc/kubernetes/manifests"
	// doctorName is the name of the doctor's worker process.
	doctorName        = "belay-doctor"
	firstPIDNamespace = "pid:[4026531836]"
	// clockTick is the unit of times in /proc, on every architecture that Go supports.
	clockTick = 10 * time.Millisecond
)

// Kubelet is the kubelet of this machine.
type Kubelet struct {
	// PID is zero if it is stopped, or outside this PID namespace.
	PID int
	// Root, Kubeconfig and Node come from its flags. The last two may be empty.
	Root, Kubeconfig, Node string

	manifests string
	started   time.Time
	// unseen is set for one that runs outside this PID namespace.
	unseen bool
}

// Find returns a running kubelet, or else the default root if that looks like one.
func Find() (Kubelet, bool) {
	if all := processes(); len(all) > 0 {
		return all[0], true
	}
	return kubeletOf(defaultRoot), checkRoot(defaultRoot) == nil
}

func checkRoot(dir string) error {
	if _, err := os.Stat(dir + "/pods/"); err != nil {
		return fmt.Errorf("%s does not look like a kubelet root: %w", dir, err)
	}
	return nil
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// kubeletOf returns the kubelet that owns a root.
func kubeletOf(root string) Kubelet {
	for _, k := range processes() {
		if sameFile(k.Root, root) {
			return k
		}
	}
	// Distributions such as k3s build kubelet into another program.
	pid, listens := listener(root + "/pod-resources/kubelet.sock")
	k := Kubelet{PID: pid, Root: root, unseen: listens && pid == 0}
	if pid != 0 {
		k.started, _ = startOf(pid)
	}
	return k
}

// processes leaves out other users' processes, since anybody can name a program
// kubelet, and its kubeconfig can name a command to run.
func processes() (found []Kubelet) {
	entries, _ := os.ReadDir("/proc") // without it, none is found
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		dir := "/proc/" + entry.Name()
		if name, _ := os.ReadFile(dir + "/comm"); string(name) != "kubelet\n" {
			continue
		}
		status, _ := os.ReadFile(dir + "/status")
		if text := string(status); !strings.Contains(text, "\nUid:\t0\t") && !strings.Contains(text, fmt.Sprintf("\nUid:\t%d\t", os.Getuid())) {
			continue
		}
		line, _ := os.ReadFile(dir + "/cmdline")
		started, ok := startOf(pid)
		if !ok || len(line) == 0 {
			continue
		}
		cwd, _ := os.Readlink(dir + "/cwd")
		k := fromFlags(strings.Split(string(line), "\x00"), cwd, dir+"/root")
		k.PID, k.started = pid, started
		// One in a container, as under kind, has a root of its own by the same name.
		if _, err := os.Stat(dir + "/root/"); err != nil || sameFile(dir+"/root"+k.Root, k.Root) {
			found = append(found, k)
		}
	}
	return found
}

func fromFlags(args []string, cwd, rootDir string) Kubelet {
	flag := func(name string) (value string) {
		for i, arg := range args {
			key, rest, joined := strings.Cut(arg, "=")
			switch {
			case strings.ReplaceAll(key, "_", "-") != name:
			case joined:
				value = rest
			case i+1 < len(args):
				value = args[i+1]
			}
		}
		return value
	}
	from := func(dir, path string) string {
		if path == "" || filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}
	var config struct{ StaticPodPath string }
	configPath := from(cwd, flag("--config"))
	if text, err := os.ReadFile(rootDir + configPath); err == nil {
		_ = yaml.Unmarshal(text, &config) // kubelet would not have started on a bad one
	}
	return Kubelet{
		Root:       filepath.Clean(cmp.Or(from(cwd, flag("--root-dir")), defaultRoot)),
		Kubeconfig: from(cwd, flag("--kubeconfig")),
		Node:       strings.ToLower(strings.TrimSpace(flag("--hostname-override"))),
		manifests:  cmp.Or(from(cwd, flag("--pod-manifest-path")), from(filepath.Dir(configPath), config.StaticPodPath)),
	}
}

func startOf(pid int) (time.Time, bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	var uptime unix.Timespec
	if len(fields) < 20 || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Time{}, false
	}
	ticks, err := strconv.ParseInt(fields[19], 10, 64)
	return time.Now().Add(time.Duration(ticks)*clockTick - time.Duration(uptime.Nano())), err == nil
}

// inOwnPIDNamespace reports whether this is a container's PID namespace and not the
// node's. From there, kubelet and every running pod would look stopped.
func inOwnPIDNamespace() bool {
	// PID 1 of a node is never belay, whose doctor works in a child.
	if os.Getpid() == 1 || os.Args[0] == doctorName && os.Getppid() == 1 {
		return true
	}
	pids, _ := os.Readlink("/proc/self/ns/pid")
	return os.Getenv("KUBERNETES_SERVICE_HOST") != "" && pids != firstPIDNamespace && sameFile("/proc/1/ns/mnt", "/proc/self/ns/mnt")
}

// listener returns the process behind a socket. Its PID is zero if it is outside this PID
// namespace.
func listener(path string) (pid int, listens bool) {
	conn, err := dialUnix(path)
	if err != nil {
		return 0, false
	}
	defer conn.Close()
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid, true
}

// dialUnix goes through a descriptor, since path may not fit in sun_path.
func dialUnix(path string) (*net.UnixConn, error) {
	socket, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d", socket.Fd())})
	if err != nil {
		return nil, fmt.Errorf("nothing answers at %s", path)
	}
	return conn, nil
}

// hostPath leads to a file of the node, also from a container that shares its
// PID namespace.
func (k Kubelet) hostPath(path string) string {
	root := fmt.Sprintf("/proc/%d/root", cmp.Or(k.PID, 1))
	if _, err := os.Stat(root + "/"); err != nil {
		return path
	}
	return root + path
}

// staticPods returns the text of the static pods' manifests, which may choose a UID.
func (k Kubelet) staticPods() string {
	var text []byte
	path := k.hostPath(cmp.Or(k.manifests, defaultManifests))
	files, _ := filepath.Glob(path + "/*")
	for _, file := range append(files, path) {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			manifest, _ := os.ReadFile(file)
			text = append(text, manifest...)
		}
	}
	return string(text)
}

// ownKubeconfig returns the file with kubelet's credentials, if it can be found.
func (k Kubelet) ownKubeconfig() string {
	paths := []string{k.Kubeconfig, k.Root + "/kubeconfig"}
	if k.Root == defaultRoot {
		paths = append(paths, "/etc/kubernetes/kubelet.conf")
	}
	if i := slices.IndexFunc(paths, func(path string) bool { return unix.Access(path, unix.R_OK) == nil }); i >= 0 {
		return paths[i]
	}
	return ""
}

// machine is what kubelet reports of the machine in its Node.
type machine struct{ BootID, MachineID, SystemUUID string }

func (k Kubelet) machine() machine {
	read := func(path string) string {
		text, _ := os.ReadFile(path) // what cannot be read proves nothing
		return strings.TrimSpace(string(text))
	}
	return machine{
		BootID:     read("/proc/sys/kernel/random/boot_id"),
		MachineID:  read(k.hostPath("/etc/machine-id")),
		SystemUUID: read(k.hostPath("/sys/class/dmi/id/product_uuid")),
	}
}
