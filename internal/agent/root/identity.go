package root

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/durable"
)

// identityFormat is the version of the identity file that this package writes.
const identityFormat = 2

// Identity is what a root remembers of itself.
type Identity struct {
	// Format is set by SetIdentity.
	Format int `json:"format"`
	// Machine is zero in format 1, and the next machine to use the root fills it in.
	Machine Binding `json:"machine,omitzero"`
	// Root is random, and tells two roots under one node name apart.
	Root    string `json:"root"`
	Node    string `json:"node"`
	Cluster string `json:"cluster"`
	// Store identifies the store that the root works with, and FormerStores
	// those that it worked with before.
	Store        string   `json:"store,omitempty"`
	FormerStores []string `json:"formerStores,omitempty"`
	// Manifests and Etcd are its sources.
	Manifests string `json:"manifests,omitempty"`
	Etcd      Etcd   `json:"etcd,omitzero"`
}

// Etcd says how to reach a cluster's store. CA, Cert and Key name files.
type Etcd struct {
	Endpoints []string `json:"endpoints"`
	Prefix    string   `json:"prefix,omitempty"`
	CA        string   `json:"ca,omitempty"`
	Cert      string   `json:"cert,omitempty"`
	Key       string   `json:"key,omitempty"`
	// AllowHTTP records that the operator trusts the network to etcd.
	AllowHTTP bool `json:"allowHTTP,omitempty"`
}

// Identity returns what the root remembers, or fs.ErrNotExist.
func (r *Root) Identity() (Identity, error) { return ReadIdentity(r.Path) }

// ReadIdentity is Root.Identity for a caller without the lock.
func ReadIdentity(dir string) (Identity, error) {
	path := filepath.Join(dir, layout.Identity)
	data, err := os.ReadFile(path)
	if err != nil {
		return Identity{}, explain(dir, err)
	}
	// A newer format may give a field another type, so it is checked first.
	var identity Identity
	err = json.Unmarshal(data, &identity)
	if identity.Format > identityFormat {
		return Identity{}, fmt.Errorf("%s has format %d, and this belay reads up to %d; use a newer belay", path, identity.Format, identityFormat)
	}
	if err == nil && identity.Format < 1 {
		err = errors.New("it has no format")
	}
	if err != nil {
		return Identity{}, fmt.Errorf("%s is damaged: %w; restore it from a backup, or move it away and start belay with the same node name and sources as before", path, err)
	}
	return identity, nil
}

// SetIdentity replaces what the root remembers. It writes nothing if that is
// unchanged, so that belay starts on a full disk.
func (r *Root) SetIdentity(identity Identity) error {
	identity.Format = identityFormat
	data, err := json.MarshalIndent(identity, "", "  ")
	if err != nil {
		return err
	}
	data = append(data, '\n')
	path := filepath.Join(r.Path, layout.Identity)
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	err = durable.WriteFile(path, data)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		// If only the IDs of the machine are new, they can be written once there is room.
		old, _ := r.Identity()
		old.Format = identity.Format
		if !old.Machine.Twin && !identity.Machine.Twin && !old.Machine.Differs(identity.Machine.MachineIDs) {
			old.Machine = identity.Machine
		}
		if reflect.DeepEqual(old, identity) {
			return nil
		}
	}
	return err
}

// BootID identifies the running kernel's boot.
func BootID() (string, error) {
	data, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", fmt.Errorf("read the boot ID: %w; belay needs /proc mounted", err)
	}
	return strings.TrimSpace(string(data)), nil
}
