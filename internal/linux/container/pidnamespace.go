package container

import (
	"errors"
	"os"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pidNamespace is the PID namespace whose processes /proc shows.
type pidNamespace struct {
	Boot string `json:"boot"`
	// Depth counts the PID namespaces above it. The host's has none.
	Depth int `json:"depth"`
	// Namespace is its name, which the kernel reuses, and Started the time at
	// which its first process began. Both are empty for the host's.
	Namespace string `json:"namespace,omitempty"`
	Started   string `json:"started,omitempty"`
}

var locateSelf = sync.OnceValues(func() (pidNamespace, error) {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	status, statusErr := os.ReadFile("/proc/self/status")
	own, linkErr := os.Readlink("/proc/self/ns/pid")
	if err := errors.Join(bootErr, statusErr, linkErr); err != nil {
		return pidNamespace{}, err
	}
	here := pidNamespace{Boot: strings.TrimSpace(string(boot))}
	if own == hostPIDNamespace {
		return here, nil
	}
	// A process has one ID more for each namespace between /proc's and its own.
	_, ids, _ := strings.Cut(string(status), "\nNSpid:")
	ids, _, _ = strings.Cut(ids, "\n")
	below := max(len(strings.Fields(ids))-1, 0)
	here.Depth = max(ownDepth()-below, 0)
	if here.Depth == 0 {
		return here, nil
	}
	here.Namespace = own
	if below > 0 {
		here.Namespace, _ = os.Readlink("/proc/1/ns/pid") // it takes the right to inspect PID 1
	}
	const startField = 19 // counted from after the command's name
	stat, _ := os.ReadFile("/proc/1/stat")
	if fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])); len(fields) > startField {
		here.Started = fields[startField]
	}
	return here, nil
})

// cloneArgs is the kernel's struct clone_args, as of Linux 5.5.
type cloneArgs struct {
	flags              uint64
	_                  [7]uint64
	setTID, setTIDSize uint64
}

// ownDepth counts the PID namespaces above this one, which must not be the host's. No file
// gives that number. But clone3 accepts one requested PID for each namespace that the
// child would be in, and answers EINVAL to more. Each request is for PID 1, which is
// always taken, so no child is ever made. Where the call is filtered, the result is 1.
func ownDepth() int {
	const deepest = 31
	requested := new([deepest + 1]int32)
	for i := range requested {
		requested[i] = 1
	}
	var pinner runtime.Pinner
	pinner.Pin(requested)
	defer pinner.Unpin()
	for depth := 1; depth < deepest; depth++ {
		args := cloneArgs{flags: unix.CLONE_VM | unix.CLONE_FILES, setTID: uint64(uintptr(unsafe.Pointer(requested))), setTIDSize: uint64(depth + 2)}
		var err error = unix.EINTR
		for errors.Is(err, unix.EINTR) {
			_, _, err = unix.Syscall(unix.SYS_CLONE3, uintptr(unsafe.Pointer(&args)), unsafe.Sizeof(args), 0)
		}
		if errors.Is(err, unix.EINVAL) {
			return depth
		}
	}
	return 1
}
