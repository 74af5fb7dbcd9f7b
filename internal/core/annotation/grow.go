package annotation

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/bytesize"
)

var (
	// GrowAt is the percentage of its bytes or inodes at which a volume grows by itself.
	GrowAt = define(Rule{Name: "belay/grow-at", On: []api.Kind{api.KindClaim, api.KindClass}}, parseThreshold)
	// GrowLimit is the size beyond which a volume does not grow by itself.
	GrowLimit = define(Rule{Name: "belay/grow-limit", On: []api.Kind{api.KindClaim, api.KindClass}}, parseLimit)
)

// parseThreshold refuses what is below the overhead of an empty filesystem, which
// would grow it for nothing, and 100%, which is too late.
func parseThreshold(text string) (int, error) {
	number, ok := strings.CutSuffix(text, "%")
	percent, err := strconv.Atoi(number)
	if !ok || err != nil || percent < 20 || percent > 99 {
		return 0, errors.New("write a whole percentage from 20% to 99%, such as 80%")
	}
	return percent, nil
}

func parseLimit(text string) (int64, error) {
	size, err := bytesize.Parse(text)
	if err == nil && size < 1e6 {
		return 0, errors.New("write the largest size that the volume may have, with its unit, such as 100Gi")
	}
	return size, err
}

// Growing returns the annotations about growing by itself that apply, each from the
// first of the sets that has it. It is nil if there are none.
func Growing(sets ...map[string]string) (found map[string]string) {
	for _, set := range slices.Backward(sets) {
		for _, name := range []string{GrowAt.Name, GrowLimit.Name} {
			if set[name] == "" {
				continue
			}
			if found == nil {
				found = map[string]string{}
			}
			found[name] = set[name]
		}
	}
	return found
}
