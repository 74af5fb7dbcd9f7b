package root

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/internal/linux/hostconf"
)

// Binding ties a root to its machine. A copy of a root has the original's
// records, and would attach, mount and delete the original's volumes.
type Binding struct {
	MachineIDs
	// Stamp is what Machine returned when the root was last used.
	Stamp string `json:"stamp,omitempty"`
	// Twin is set once the same root has been seen running on another machine.
	Twin bool `json:"twin,omitempty"`
}

// spareName is the file that keeps a second copy of the binding. A root whose root.json
// was removed gets its identity back from its store, but not its binding.
const spareName = "machine.json"

type spare struct {
	Format int `json:"format"`
	Binding
}

// spareFormat is its version. The file is only a spare, so a newer one is ignored.
const spareFormat = 1

// Differs reports whether two machines are certainly not the same. An ID that
// only one offers proves nothing: an upgrade can add it, or take it away.
func (m MachineIDs) Differs(other MachineIDs) bool {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	return differ(m.Hardware, other.Hardware) || differ(m.System, other.System)
}

func (r *Root) readSpare() Binding {
	var s spare
	data, _ := os.ReadFile(filepath.Join(r.Path, spareName))
	if json.Unmarshal(data, &s) != nil || s.Format != spareFormat {
		return Binding{}
	}
	return s.Binding
}

func (r *Root) writeSpare(b Binding) error {
	if r.readSpare() == b {
		return nil
	}
	data, err := json.Marshal(spare{spareFormat, b})
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(r.Path, spareName), append(data, '\n'))
}

func (r *Root) binding(id Identity) Binding { return cmp.Or(id.Machine, r.readSpare()) }

// CheckMachine fails if the root, which has that identity, may be a copy.
func (r *Root) CheckMachine(id Identity) error {
	b, earlier := r.binding(id), readHome(r.Path)
	switch {
	case b.Twin:
		return r.errMayBeCopy("was seen running on another machine at the same time", "that one is off for good")
	case b.Differs(thisMachine()):
		return r.errMayBeCopy("was last used on another machine", "it was moved here, and that machine is off for good")
	case id.Root == "" || earlier == "" || earlier == r.Path || sameFile(earlier, r.Path):
		return nil
	}
	if original, _ := ReadIdentity(earlier); original.Root == id.Root {
		return r.errMayBeCopy("is a copy of "+earlier, "it replaces that one, which will not be used again")
	}
	return nil
}

func (r *Root) errMayBeCopy(finding, moved string) error {
	flag := ""
	if r.Path != layout.DefaultRoot {
		flag = " --root " + hostconf.Quote(r.Path)
	}
	return fmt.Errorf("root %s %s, so belay changes nothing; if %s, run `belay node moved%s`; "+
		"if it is a copy, as from a machine image, run `belay node copied%[4]s`", r.Path, finding, moved, flag)
}

// Bind returns the binding of a root that has passed CheckMachine, with what
// the machine now offers.
func (r *Root) Bind(id Identity) Binding {
	b, now := r.binding(id), thisMachine()
	b.Hardware, b.System = cmp.Or(now.Hardware, b.Hardware), cmp.Or(now.System, b.System)
	// If this fails because the disk is full, a later start does it.
	if r.restamp(b.Stamp) == nil {
		b.Stamp = Machine()
	}
	_ = r.writeSpare(b)
	return b
}

// recordsName is the directory of the records of CSI volumes. They are valid for only one
// machine, so they lie in a subdirectory named for its stamp.
const recordsName = "records"

func (r *Root) stamped(stamp string) string { return filepath.Join(r.Path, recordsName, stamp) }

// restamp gives this machine the records that were made under an earlier stamp.
func (r *Root) restamp(earlier string) error {
	if !layout.IsHash(earlier) || earlier == Machine() {
		return nil
	}
	from, to := r.stamped(earlier), r.stamped(Machine())
	entries, err := os.ReadDir(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := cmp.Or(err, durable.MakeDir(to)); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.Rename(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	if err := durable.SyncDir(to); err != nil {
		return err
	}
	return os.Remove(from)
}

// rebind replaces the binding in both of its places.
func (r *Root) rebind(b Binding) error {
	if err := r.writeSpare(b); err != nil {
		return err
	}
	id, err := r.Identity()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	id.Machine = b
	return r.SetIdentity(id)
}

// NoteTwin records that the same root is running elsewhere, and returns the
// error that CheckMachine gives from now on.
func (r *Root) NoteTwin() error {
	id, _ := r.Identity() // rebind reports what is wrong with it
	id.Machine = r.binding(id)
	id.Machine.Twin = true
	return errors.Join(r.CheckMachine(id), r.rebind(id.Machine))
}

// Life identifies this directory during this boot. The root's lock excludes only processes
// that have the same Life, and not those of a copy of the root.
func (r *Root) Life() (string, error) {
	boot, err := BootID()
	if err != nil {
		return "", err
	}
	var stat unix.Stat_t
	err = unix.Fstat(int(r.lock.Fd()), &stat)
	return layout.Hash(boot, fmt.Sprint(stat.Dev), strconv.FormatUint(stat.Ino, 10)), err
}
