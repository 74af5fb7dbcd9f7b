package testdriver

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/rmtree"
)

// The directories of a backend.
const (
	dataDir    = "volumes"
	stateDir   = "state"
	nodesDir   = "nodes"
	slotsDir   = "slots"
	controlDir = "control"
)

const defaultSize = 64 << 20

type kind string

const (
	directory kind = "directory"
	rawBlock  kind = "block"
	ext4      kind = "ext4"
)

// backend keeps a file of state for each volume, so that no call costs more for
// there being many.
type backend struct {
	dir  string
	sync bool
}

// volume is a volume's state. One that does not exist has no Kind.
type volume struct {
	Handle string
	Kind   kind
	Size   int64
	// NodeSize is what the last NodeExpandVolume grew it to.
	NodeSize  int64 `json:",omitempty"`
	Ephemeral bool
	Context   map[string]string
	Topology  map[string]string
	Nodes     map[string]*use
}

// use is what one node has of a volume.
type use struct {
	// Attach is what the caller was told and Attached is the truth. They differ
	// after a lie, and for a lost or foreign attachment.
	Attach   *step
	Attached bool
	Stage    *step
	Targets  map[string]*step
	// Loop and ReadOnlyLoop are devices, which a reboot may have taken away.
	Loop, ReadOnlyLoop string
}

// step is an attach, stage or publish that is owed its opposite.
type step struct {
	Path string
	// Arguments must be the same when the call is repeated.
	Arguments string
	MultiNode bool
	Context   map[string]string
	// Confirmed is set once the caller has been told of success.
	Confirmed bool
}

func (s *step) confirmed() bool { return s != nil && s.Confirmed }

func (u *use) mounted() bool { return u.Stage != nil || len(u.Targets) > 0 }

func (v *volume) exists() bool { return v.Kind != "" }

func (v *volume) on(node string) *use {
	if v.Nodes[node] == nil {
		v.Nodes[node] = &use{Targets: map[string]*step{}}
	}
	return v.Nodes[node]
}

func (v *volume) attachedTo() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.Nodes)), func(node string) bool { return !v.Nodes[node].Attached })
}

var plainName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,47}$`)

// fileName lets a handle or node ID be any string.
func fileName(id string) string {
	if plainName.MatchString(id) {
		return id
	}
	return "_" + digest(id)
}

func digest(text string) string { return fmt.Sprintf("%.10x", sha256.Sum256([]byte(text))) }

func (b backend) path(dir, id string) string { return filepath.Join(b.dir, dir, fileName(id)) }

func (b backend) prepare() error {
	for _, dir := range []string{dataDir, stateDir, nodesDir, slotsDir, controlDir} {
		if err := os.MkdirAll(filepath.Join(b.dir, dir), 0o755); err != nil {
			return err
		}
	}
	return nil
}

// lock opens a file under flock, also when its last holder unlinked it.
func lock(path string, flags int) (*os.File, error) {
	for {
		file, err := os.OpenFile(path, flags, 0o644)
		if err != nil {
			return nil, err
		}
		var stat unix.Stat_t
		err = errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX), unix.Fstat(int(file.Fd()), &stat))
		if err == nil && stat.Nlink > 0 {
			return file, nil
		}
		file.Close()
		if err != nil && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

// update runs change on a volume's state, locked against every process, and
// stores what it leaves even if it fails.
func (b backend) update(handle string, change func(*volume) error) error {
	file, err := lock(b.path(stateDir, handle), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer file.Close()
	v, size, err := decode(file)
	if err != nil {
		return err
	}
	v.Handle = handle
	result := change(v)
	if !v.exists() {
		err = os.Remove(file.Name())
	} else {
		err = b.save(file, v, size)
	}
	if err != nil {
		return err
	}
	return result
}

func decode(file *os.File) (*volume, int, error) {
	v := &volume{Nodes: map[string]*use{}}
	data, err := io.ReadAll(file)
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, v)
	}
	return v, len(data), err
}

// save overwrites in one padded write. Truncating or renaming would make ext4
// flush the file.
func (b backend) save(file *os.File, v *volume, oldSize int) error {
	maps.DeleteFunc(v.Nodes, func(_ string, u *use) bool {
		return u.Attach == nil && !u.Attached && !u.mounted() && u.Loop == "" && u.ReadOnlyLoop == ""
	})
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	data = append(data, bytes.Repeat([]byte{' '}, max(oldSize-len(data), 0))...)
	if _, err := file.WriteAt(data, 0); err != nil || !b.sync {
		return err
	}
	return unix.Syncfs(int(file.Fd()))
}

// page returns the volumes whose files sort after a name, and the name to go on
// from if a limit above zero cut it short.
func (b backend) page(after string, limit int) (volumes []*volume, next string, err error) {
	entries, err := os.ReadDir(filepath.Join(b.dir, stateDir))
	if err != nil {
		return nil, "", err
	}
	for _, entry := range entries {
		if entry.Name() <= after {
			continue
		}
		if limit > 0 && len(volumes) == limit {
			return volumes, fileName(volumes[limit-1].Handle), nil
		}
		file, err := lock(filepath.Join(b.dir, stateDir, entry.Name()), os.O_RDONLY)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, "", err
		}
		v, _, err := decode(file)
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, "", err
		}
		if v.exists() {
			volumes = append(volumes, v)
		}
	}
	return volumes, "", nil
}

// allocate makes a new volume's directory or image.
func (b backend) allocate(v *volume, k kind, size int64) error {
	path := b.path(dataDir, v.Handle)
	var err error
	if k == directory {
		err = os.MkdirAll(path, 0o755)
	} else {
		err = os.WriteFile(path, nil, 0o600)
		if err == nil {
			err = os.Truncate(path, size)
		}
	}
	if err != nil {
		return err
	}
	if k == ext4 {
		if out, err := exec.Command("mkfs.ext4", "-q", "-F", path).CombinedOutput(); err != nil {
			return fmt.Errorf("mkfs.ext4: %w: %s", err, out)
		}
	}
	v.Kind, v.Size = k, size
	return nil
}

func (b backend) destroy(v *volume) error {
	// Most volumes of a benchmark are empty, and need no walk.
	path := b.path(dataDir, v.Handle)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		if err := rmtree.Remove(path); err != nil {
			return err
		}
	}
	v.Kind = ""
	return nil
}

// nodeInfo is what a node's driver tells the controllers.
type nodeInfo struct {
	MaxVolumes int64
	Topology   map[string]string
}

func (b backend) register(node string, info nodeInfo) error {
	data, err := json.Marshal(info)
	if err != nil {
		return err
	}
	path := b.path(nodesDir, node)
	if err := errors.Join(os.MkdirAll(b.path(slotsDir, node), 0o755), os.WriteFile(path+"~", data, 0o644)); err != nil {
		return err
	}
	return os.Rename(path+"~", path)
}

func (b backend) node(node string) (info nodeInfo, err error) {
	data, err := os.ReadFile(b.path(nodesDir, node))
	if err == nil {
		err = json.Unmarshal(data, &info)
	}
	return info, err
}

// takeSlot counts a volume against a node's limit, unless the node is full.
func (b backend) takeSlot(node, handle string, limit int64) (bool, error) {
	dir, err := lock(b.path(slotsDir, node), os.O_RDONLY)
	if err != nil {
		return false, err
	}
	defer dir.Close()
	taken, err := dir.Readdirnames(0)
	if err != nil || int64(len(taken)) >= limit && !slices.Contains(taken, fileName(handle)) {
		return false, err
	}
	return true, os.WriteFile(filepath.Join(dir.Name(), fileName(handle)), nil, 0o644)
}

func (b backend) freeSlot(node, handle string) error {
	return removeIfThere(filepath.Join(b.path(slotsDir, node), fileName(handle)))
}

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// provide makes a volume under a chosen handle, as an administrator would.
func (b backend) provide(handle string, k kind) error {
	return b.update(handle, func(v *volume) error {
		if v.exists() {
			return nil
		}
		return b.allocate(v, k, defaultSize)
	})
}

// setAttached changes an attachment behind the caller's back.
func (b backend) setAttached(handle, node string, attached bool) error {
	return b.update(handle, func(v *volume) error {
		if !v.exists() {
			return fmt.Errorf("the backend has no volume %q", handle)
		}
		v.on(node).Attached = attached
		return nil
	})
}

// powerOff forgets what a node has staged and published.
func (b backend) powerOff(node string) error {
	volumes, _, err := b.page("", 0)
	for _, listed := range volumes {
		err = errors.Join(err, b.update(listed.Handle, func(v *volume) error {
			v.on(node).forgetMounts()
			return nil
		}))
	}
	return err
}

func (u *use) forgetMounts() {
	u.Stage = nil
	clear(u.Targets)
}

// Volume is a volume as the backend has it.
type Volume struct {
	Handle string
	// Attached holds the nodes that the volume is truly attached to.
	Attached []string
	// Staged holds the nodes that are owed an unstage, and Published the target
	// paths that are owed an unpublish, whether or not the mounts are still there.
	Staged, Published []string
}

func (v Volume) String() string {
	return fmt.Sprintf("%s attached=%v staged=%v published=%v", v.Handle, v.Attached, v.Staged, v.Published)
}

func (b backend) volumes() ([]Volume, error) {
	states, _, err := b.page("", 0)
	var volumes []Volume
	for _, state := range states {
		v := Volume{Handle: state.Handle}
		for _, node := range slices.Sorted(maps.Keys(state.Nodes)) {
			u := state.Nodes[node]
			if u.Attached {
				v.Attached = append(v.Attached, node)
			}
			if u.Stage != nil {
				v.Staged = append(v.Staged, node)
			}
			v.Published = append(v.Published, slices.Sorted(maps.Keys(u.Targets))...)
		}
		volumes = append(volumes, v)
	}
	return volumes, err
}
