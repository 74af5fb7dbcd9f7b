package root

import (
	"bytes"
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/container"
	"github.com/belay-storage/belay/internal/linux/hostconf"
)

// MachineIDs tell one machine from another. Neither is enough by itself: a
// careless image copies the system's ID, and some hypervisors copy the
// hardware's. Each is a hash, and is empty if the machine does not offer it.
type MachineIDs struct {
	// Hardware comes from the firmware or the hypervisor.
	Hardware string `json:"hardware,omitempty"`
	// System comes from /etc/machine-id.
	System string `json:"system,omitempty"`
}

// Machine returns a short hash of this machine's identity.
func Machine() string { return thisMachine().hash() }

func (m MachineIDs) hash() string { return layout.Hash(m.Hardware, m.System) }

var thisMachine = sync.OnceValue(func() MachineIDs {
	return MachineIDs{Hardware: hardwareID("/sys"), System: systemID(machineIDFile())}
})

// placeholders are the UUIDs that board makers leave on whole series of boards.
var placeholders = []string{"03000200040005000006000700080009", "00020003000400050006000700080009", "12345678123456789012345678901234"}

func hardwareID(sys string) string {
	for _, name := range []string{"class/dmi/id/product_uuid", "hypervisor/uuid", "firmware/devicetree/base/vm,uuid", "firmware/devicetree/base/serial-number"} {
		data, _ := os.ReadFile(filepath.Join(sys, name))
		id := strings.ToLower(strings.ReplaceAll(strings.Trim(string(data), "\x00 \n"), "-", ""))
		if strings.Trim(id, "0") != "" && strings.Trim(id, "f") != "" && !slices.Contains(placeholders, id) {
			return layout.Hash("hardware", eitherByteOrder(id))
		}
	}
	return ""
}

// eitherByteOrder gives both spellings of a UUID one form. An upgrade of the
// firmware or the hypervisor can reverse the bytes of its first three fields.
func eitherByteOrder(id string) string {
	raw, err := hex.DecodeString(id)
	if err != nil || len(raw) != 16 {
		return id
	}
	slices.Reverse(raw[:4])
	slices.Reverse(raw[4:6])
	slices.Reverse(raw[6:8])
	return min(id, hex.EncodeToString(raw))
}

// machineIDFile returns nothing if the ID would not outlast a reboot or an upgrade.
func machineIDFile() string {
	const name = "etc/machine-id"
	top := "/"
	// A container's own ID comes and goes with its image.
	if container.Marked() && !hostconf.IsMounted(top+name) {
		top = container.HostRoot + "/"
		if sameFile(top, "/") {
			return ""
		}
	}
	// A system that runs from memory, or cannot write to /etc, makes up an ID at each boot.
	var stat unix.Statfs_t
	err := unix.Statfs(top, &stat)
	if kind := uint32(stat.Type); err != nil || kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC || sameFile(top+name, top+"run/machine-id") {
		return ""
	}
	return top + name
}

func systemID(file string) string {
	data, _ := os.ReadFile(file)
	id := string(bytes.TrimSpace(data))
	if strings.Trim(id, "0") == "" || id == "uninitialized" {
		return ""
	}
	return layout.Hash("system", id)
}

func sameFile(a, b string) bool {
	one, _ := os.Stat(a)
	other, _ := os.Stat(b)
	return os.SameFile(one, other)
}
