package daemon

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/internal/manifest/validate"
)

func randomID() string { return strings.ToLower(rand.Text()[:16]) }

// readIdentity takes what the root remembers, and the settings that change it.
// What is still empty afterwards is filled in from the store, or else made up.
func (d *Daemon) readIdentity() (err error) {
	if d.config.Root != nil {
		if d.identity, err = d.config.Root.Identity(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := d.checkMachine(); err != nil {
			return err
		}
	}
	id, given := &d.identity, d.config.Settings
	for _, name := range []struct{ flag, given, remembered string }{
		{"node", given.Node, id.Node}, {"cluster", given.Cluster, id.Cluster},
	} {
		if name.given != "" && name.remembered != "" && name.given != name.remembered {
			return fmt.Errorf("%s belongs to %s %s, and its volumes are named for that; leave out --%[2]s %[4]s, or use another --root",
				d.path, name.flag, name.remembered, name.given)
		}
	}
	id.Node, id.Cluster = cmp.Or(id.Node, given.Node), cmp.Or(id.Cluster, given.Cluster)
	d.etcd = *cmp.Or(given.Etcd, &id.Etcd)
	if given.Manifests != nil {
		if id.Manifests = *given.Manifests; id.Manifests != "" {
			id.Manifests, err = filepath.Abs(id.Manifests)
			return err
		}
	}
	return nil
}

// checkMachine lets a root that may be a copy be read, and nothing else.
func (d *Daemon) checkMachine() error {
	switch err := d.config.Root.CheckMachine(d.identity); {
	case err != nil && d.passive():
		d.news = append(d.news, err.Error())
	case err != nil:
		return err
	case !d.passive():
		d.identity.Machine = d.config.Root.Bind(d.identity)
	}
	return nil
}

// completeIdentity names a new root.
func (d *Daemon) completeIdentity() error {
	id := &d.identity
	id.Root, id.Cluster = cmp.Or(id.Root, randomID()), cmp.Or(id.Cluster, randomID())
	if id.Node != "" {
		return validate.NodeName(id.Node)
	}
	hostname, err := os.Hostname()
	if id.Node = strings.ToLower(hostname); err != nil || validate.NodeName(id.Node) != nil {
		id.Node = "localhost"
	}
	return nil
}

func (d *Daemon) saveIdentity() error {
	if d.passive() {
		return nil
	}
	return d.config.Root.SetIdentity(d.identity)
}
