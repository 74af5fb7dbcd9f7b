package recordfiles

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/fsuuid"
	"github.com/belay-storage/belay/internal/linux/hostconf"
)

const (
	identitySuffix = ".data"
	identityFormat = 1
)

// identity lies beside a record, and tells a volume's data from other data under its name.
// It is learnt at a mount, so it needs no sync: one that is lost is learnt again.
type identity struct {
	Format int `json:"format"`
	// Data is the UUID of an image's filesystem, or the inode of a directory.
	Data string `json:"data"`
	// Self is the inode of this file. A copy or a restore of the pool gives both the file and
	// the directory a new one, so the directory's counts only while this one is unchanged.
	Self string `json:"self,omitempty"`
}

func identityBeside(record string) string { return strings.TrimSuffix(record, suffix) + identitySuffix }

// inodeOf includes the time of birth, since a number is used again. It is empty if that is not known.
func inodeOf(path string) string {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &stat)
	if err != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return ""
	}
	return fmt.Sprintf("%d@%d.%09d", stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
}

// identify is empty for data that has no identity, such as a raw image, which its user may format.
func identify(kind, path string) string {
	if kind == builtin.Dir {
		return inodeOf(path)
	}
	if _, err := os.Lstat(path + ".raw"); err == nil {
		return ""
	}
	return fsuuid.InImage(path)
}

// readIdentity returns no data for a file that is missing, damaged or out of date.
func readIdentity(path string) (identity, error) {
	var known identity
	text, _ := os.ReadFile(path)
	switch err := json.Unmarshal(text, &known); {
	case known.Format > identityFormat:
		return identity{}, fmt.Errorf("%s has format %d, and this belay reads up to %d; use a newer belay", path, known.Format, identityFormat)
	case err != nil || known.Self != "" && known.Self != inodeOf(path):
		return identity{}, nil
	default:
		return known, nil
	}
}

// compare returns the identity of a volume's data, unless that is known already, and a
// trouble if the data is not the volume's.
func compare(p pool.Pool, key records.Key) (string, *Trouble) {
	path, file := p.Data(key.Driver, key.Handle), identityBeside(recordIn(p, key))
	known, err := readIdentity(file)
	if err != nil {
		return "", &Trouble{Code: "check-incomplete", Path: file, Message: "its data cannot be checked", Fix: err.Error()}
	}
	now, what := identify(key.Driver, path), ""
	switch {
	case now == "" || now == known.Data:
		return "", nil
	case known.Data == "":
		return now, nil
	case key.Driver == builtin.Disk:
		what = "holds another filesystem than before"
	case isEmpty(path):
		what = "was replaced with an empty directory"
	case isKnown(p, now):
		what = "is the directory of another volume"
	default: // it was restored from a backup
		return now, nil
	}
	return "", &Trouble{
		Code: "data-replaced", Path: path, Message: path + " " + what,
		Fix: "put the volume's own data back or, if this is what you want, run `belay volume accept " + hostconf.Quote(path) + "`",
	}
}

func isEmpty(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

func isKnown(p pool.Pool, data string) bool {
	entries, _ := os.ReadDir(p.Dir(pool.Records))
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), identitySuffix) {
			continue
		}
		if other, _ := readIdentity(filepath.Join(p.Dir(pool.Records), entry.Name())); other.Data == data {
			return true
		}
	}
	return false
}

// Verify fails if the data under a built-in volume's name is not what was last mounted.
// What else is wrong with the volume is left for its driver to say.
func (f Files) Verify(key records.Key) error {
	name, _ := builtin.SplitHandle(key.Handle)
	if !key.InPool() || !model.Provisioned(name) {
		return nil
	}
	p, _, err := base.Use(f.Root, key.Driver, key.Handle)
	if err != nil {
		return err
	}
	now, trouble := compare(p, key)
	if trouble != nil {
		return errors.New(trouble.String())
	}
	if now != "" {
		learn(identityBeside(recordIn(p, key)), key.Driver, now)
	}
	return nil
}

// learn ignores a failure, since a full pool must not stop a mount. The next mount tries again.
func learn(path, kind, data string) {
	if os.WriteFile(path, nil, 0o600) != nil {
		return
	}
	known := identity{Format: identityFormat, Data: data}
	if kind == builtin.Dir {
		known.Self = inodeOf(path)
	}
	_ = os.WriteFile(path, append(model.Encode(known), '\n'), 0o600)
}

// Accept takes what is at the path of a volume's directory or image for that volume's data.
// It returns nothing for any other path.
func (f Files) Accept(path string) ([]api.Acceptance, error) {
	pools, err := pool.All(f.Root)
	for _, p := range pools {
		kind := filepath.Base(filepath.Dir(path))
		key := records.Key{Driver: kind, Handle: p.Handle(strings.TrimSuffix(filepath.Base(path), ".img"))}
		if !key.InPool() || p.Data(kind, key.Handle) != path {
			continue
		}
		err := os.Remove(identityBeside(recordIn(p, key)))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		done := api.Acceptance{Path: path, Was: "the data that was last mounted", Now: "what is there now", Changed: true}
		return []api.Acceptance{done}, errors.Join(err, base.SyncDir(p.Dir(pool.Records)))
	}
	return nil, err
}
