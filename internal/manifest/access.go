package manifest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
)

// AccessModes are the names of the access modes.
var AccessModes = []string{string(api.ReadWriteOnce), string(api.ReadWriteOncePod), string(api.ReadOnlyMany), string(api.ReadWriteMany)}

var shortModes = map[string]api.AccessMode{"rwo": api.ReadWriteOnce, "rwop": api.ReadWriteOncePod, "rox": api.ReadOnlyMany, "rwx": api.ReadWriteMany}

// ParseAccessModes reads modes that are parted by commas, in full or as kubectl shortens them.
func ParseAccessModes(text string) ([]api.AccessMode, error) {
	var modes []api.AccessMode
	for name := range strings.SplitSeq(text, ",") {
		mode := shortModes[strings.ToLower(name)]
		if i := slices.IndexFunc(AccessModes, func(full string) bool { return strings.EqualFold(full, name) }); i >= 0 {
			mode = api.AccessMode(AccessModes[i])
		}
		if mode == "" {
			return nil, fmt.Errorf("%.64q is not an access mode; give one of %s", name, strings.Join(AccessModes, ", "))
		}
		modes = append(modes, mode)
	}
	return modes, nil
}
