package local

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/manifest/validate"
	"github.com/belay-storage/belay/internal/store/local/bolt"
)

// Names are the settings that a root remembers. A zero value leaves what it has.
type Names struct {
	Node, Cluster string
	// Manifests is the watched directory. An empty one drops that source.
	Manifests *string
	// Etcd is the cluster's store. One with no endpoints drops that source.
	Etcd *root.Etcd
}

// RandomID returns an ID for a root, a store, a cluster or an epoch.
func RandomID() string { return strings.ToLower(rand.Text()[:16]) }

// readIdentity takes what the root remembers, and the settings that change it.
// What is still empty afterwards is filled in from the store, or else made up.
func (m *Machine) readIdentity(given Names) (err error) {
	if m.Root != nil {
		m.Identity, err = m.Root.Identity()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := m.checkMachine(); err != nil {
			return err
		}
	}
	id := &m.Identity
	for _, name := range []struct{ flag, given, remembered string }{
		{"node", given.Node, id.Node}, {"cluster", given.Cluster, id.Cluster},
	} {
		if name.given != "" && name.remembered != "" && name.given != name.remembered {
			return fmt.Errorf("%s belongs to %s %s, and its volumes are named for that; leave out --%[2]s %[4]s, or use another --root",
				m.Path, name.flag, name.remembered, name.given)
		}
	}
	id.Node, id.Cluster = cmp.Or(id.Node, given.Node), cmp.Or(id.Cluster, given.Cluster)
	m.Etcd = *cmp.Or(given.Etcd, &id.Etcd)
	switch {
	case given.Manifests == nil:
	case *given.Manifests == "":
		id.Manifests = ""
	default:
		id.Manifests, err = filepath.Abs(*given.Manifests)
		return err
	}
	return nil
}

// checkMachine lets a root that may be a copy be read, and nothing else.
func (m *Machine) checkMachine() error {
	switch err := m.Root.CheckMachine(m.Identity); {
	case err != nil && m.ReadOnly:
		m.Findings = append(m.Findings, err.Error())
	case err != nil:
		return err
	case !m.ReadOnly:
		m.Identity.Machine = m.Root.Bind(m.Identity)
	}
	return nil
}

// CompleteIdentity names a new root.
func (m *Machine) CompleteIdentity() error {
	id := &m.Identity
	id.Root, id.Cluster = cmp.Or(id.Root, RandomID()), cmp.Or(id.Cluster, RandomID())
	if id.Node != "" {
		return validate.NodeName(id.Node)
	}
	hostname, err := os.Hostname()
	id.Node = strings.ToLower(hostname)
	if err != nil || validate.NodeName(id.Node) != nil {
		id.Node = "localhost"
	}
	return nil
}

// SaveIdentity writes root.json.
func (m *Machine) SaveIdentity() error {
	if m.ReadOnly {
		return nil
	}
	return m.Root.SetIdentity(m.Identity)
}

// UseStore makes a store the root's own, and remembers the one that it replaces.
func (m *Machine) UseStore(storeID string) {
	id := &m.Identity
	if id.Store != "" && !slices.Contains(id.FormerStores, id.Store) {
		id.FormerStores = append(id.FormerStores, id.Store)
	}
	id.Store = storeID
}

// EraseSetAside takes the secrets out of the stores that the root has set aside.
func (m *Machine) EraseSetAside() {
	if err := bolt.EraseSetAside(m.Path); err != nil {
		m.Log.Warn("a store that was set aside may still hold secrets; delete it", "error", err)
	}
}
