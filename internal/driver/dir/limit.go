package dir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/quota"
)

// smallestLimit leaves room for files beside what a filesystem counts for the directory itself.
const smallestLimit = 1 << 20

// makeData makes a volume's directory, and returns the volume's attributes.
func makeData(path string, request driver.CreateRequest) (map[string]string, error) {
	if request.Parameters[builtin.ParameterEnforceSize] != "true" {
		return nil, base.MakeData(path)
	}
	if request.Size < smallestLimit {
		return nil, base.Errorf(driver.Rejected, "its class enforces a size: ask for one, of at least 1Mi")
	}
	if err := setLimit(path, request.Size); err != nil {
		return nil, err
	}
	attributes := map[string]string{builtin.AttrLimited: "true"}
	// One that has files keeps its mode, which its workload may have chosen.
	if entries, err := os.ReadDir(path); len(entries) > 0 || err != nil {
		return attributes, err
	}
	return attributes, os.Chmod(path, 0o777)
}

// raiseLimit never makes the directory: an empty one would pass for the data.
func raiseLimit(path string, request driver.ExpandRequest) error {
	if request.Volume.Attributes[builtin.AttrLimited] != "true" {
		return nil
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return base.Errorf(driver.Rejected, "the volume's data is missing from %s: restore it first", path)
	}
	return setLimit(path, request.Size)
}

func setLimit(path string, size int64) error {
	switch err := quota.Limit(path, size); {
	case errors.Is(err, quota.ErrUnavailable):
		return base.Errorf(driver.Rejected, "the filesystem of the pool %s %v; or use a class of the provisioner disk, or one without the parameter %s",
			filepath.Dir(filepath.Dir(path)), err, builtin.ParameterEnforceSize)
	case errors.Is(err, quota.ErrPlain):
		return base.Errorf(driver.Rejected, "the size of %s cannot be limited, since %v: copy its files to a new claim of this class", path, err)
	default:
		return err
	}
}
