package trash

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/linux/durable"
)

// DefaultTime is how long a destroyed volume is kept, unless the root was told otherwise.
const DefaultTime = 24 * time.Hour

const settingFile = "trash.json"

type setting struct {
	Format int           `json:"format"`
	Time   time.Duration `json:"time"`
}

// Time returns how long a root keeps the volumes that are destroyed from now on. It is
// zero if the trash is turned off.
func Time(root string) (time.Duration, error) {
	var s setting
	switch err := readJSON(filepath.Join(root, settingFile), &s, &s.Format); {
	case errors.Is(err, fs.ErrNotExist):
		return DefaultTime, nil
	case errors.Is(err, errDamaged):
		return 0, fmt.Errorf("%w; remove it, or start belay serve with --trash-time", err)
	default:
		return s.Time, err
	}
}

// SetTime has a root remember its Time. It writes nothing if that is unchanged, so that
// belay starts on a full disk.
func SetTime(root string, keep time.Duration) error {
	if was, err := Time(root); err == nil && was == keep {
		return nil
	}
	return durable.WriteFile(filepath.Join(root, settingFile), model.Encode(setting{format, keep}))
}
