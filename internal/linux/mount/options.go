package mount

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/oserr"
)

// Options is a list of mount options, sorted by what they apply to.
type Options struct {
	// Set and Clear are MOUNT_ATTR flags, which belong to one mount.
	Set, Clear uint64
	// Filesystem holds the rest, as written.
	Filesystem []string
}

// flagOptions gives the flags that each option decides, and those of them that it sets.
var flagOptions = map[string]struct{ mask, set uint64 }{
	"ro":          {unix.MOUNT_ATTR_RDONLY, unix.MOUNT_ATTR_RDONLY},
	"rw":          {unix.MOUNT_ATTR_RDONLY, 0},
	"nosuid":      {unix.MOUNT_ATTR_NOSUID, unix.MOUNT_ATTR_NOSUID},
	"suid":        {unix.MOUNT_ATTR_NOSUID, 0},
	"nodev":       {unix.MOUNT_ATTR_NODEV, unix.MOUNT_ATTR_NODEV},
	"dev":         {unix.MOUNT_ATTR_NODEV, 0},
	"noexec":      {unix.MOUNT_ATTR_NOEXEC, unix.MOUNT_ATTR_NOEXEC},
	"exec":        {unix.MOUNT_ATTR_NOEXEC, 0},
	"nodiratime":  {unix.MOUNT_ATTR_NODIRATIME, unix.MOUNT_ATTR_NODIRATIME},
	"diratime":    {unix.MOUNT_ATTR_NODIRATIME, 0},
	"nosymfollow": {unix.MOUNT_ATTR_NOSYMFOLLOW, unix.MOUNT_ATTR_NOSYMFOLLOW},
	"noatime":     {unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_NOATIME},
	"strictatime": {unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_STRICTATIME},
	"relatime":    {unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_RELATIME},
	"atime":       {unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_RELATIME},
	// These speak to mount(8) and fstab, not to the kernel.
	"defaults": {}, "auto": {}, "noauto": {}, "nofail": {}, "_netdev": {},
}

// Split returns the options one by one. A comma between double quotes, as in
// an SELinux context, separates nothing.
func Split(lists []string) ([]string, error) {
	var options []string
	for _, list := range lists {
		quoted := false
		start := 0
		for i, c := range []byte(list + ",") {
			switch {
			case c == '"':
				quoted = !quoted
			case c == ',' && !quoted:
				if option := strings.TrimSpace(list[start:i]); option != "" {
					options = append(options, option)
				}
				start = i + 1
			}
		}
		if quoted {
			return nil, oserr.Invalidf("mount option %s lacks its closing quote", list)
		}
	}
	return options, nil
}

// ParseOptions sorts mount options. A later one overrides an earlier one.
func ParseOptions(lists []string) (Options, error) {
	list, err := Split(lists)
	if err != nil {
		return Options{}, err
	}
	var options Options
	for _, option := range list {
		flag, ok := flagOptions[option]
		switch name, _, _ := strings.Cut(option, "="); {
		case ok:
			options.Set = options.Set&^flag.mask | flag.set
			// A bind keeps its source's restrictions; only the atime mode is replaced.
			options.Clear |= flag.mask & unix.MOUNT_ATTR__ATIME
		case name == "source" || name == "bind" || name == "rbind" || name == "remount" || name == "move":
			return Options{}, oserr.Invalidf("mount option %s would change what is mounted: remove it", name)
		default:
			options.Filesystem = append(options.Filesystem, option)
		}
	}

	return options, nil
}

// ReadOnly reports whether the options forbid writing.
func (o Options) ReadOnly() bool { return o.Set&unix.MOUNT_ATTR_RDONLY != 0 }
